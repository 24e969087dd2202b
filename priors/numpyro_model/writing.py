"""Write a model's priors and likelihood as a statistician would: "Normal(mu, tau)"."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from priors.model import Statements
from priors.numpyro_model.audit import LIKELIHOOD, ORIGINAL, PRIOR, Audit
from priors.numpyro_model.origins import Origin, joined, origins
from priors.prior import Formula

SHOWN_VALUES = 6

Key = tuple[Any, ...]


class Writer:
    """A parameter is written as a site only where the trace shows that it is one."""

    def __init__(self, audit: Audit) -> None:
        self._audit, self._binding, traced = audit, audit.density.binding, audit.traced
        inputs = [Origin(frozenset([audit.stands_for.get(site, site)])) for site in traced.latent]
        inputs += [Origin(names=frozenset([name]), copy_of=name) for name in self._binding.names]
        sites = {
            i: (key[1], key[1] in traced.latent or (PRIOR, key[1]) in audit.forms)
            for i, key in enumerate(traced.keys)
            if key[0] == "site"
        }
        self._origins = dict(zip(traced.keys, origins(traced.program, inputs, sites), strict=True))
        self._order = {site: place for place, (site, _) in sites.items()}
        self.needed: set[Key] = set()
        """The outputs whose values `statements` takes."""
        for role, label in audit.forms:
            for key in self._keys(role, label):
                origin = self._origins[key]
                is_picked = bool(origin.sites and origin.copy_of and origin.is_part)
                if not origin.sites or is_picked or (ORIGINAL, label) in audit.forms:
                    self.needed.add(key)
                self.needed.update([("site", origin.copy_of)] if is_picked else [])

    def statements(self, values: Mapping[Key, np.ndarray], hyper: np.ndarray) -> Statements:
        """`values` are from any one position, under the setting `hyper`."""
        stated = {prior.label: prior for prior in self._binding.priors if not prior.fixed}
        setting = dict(zip(self._binding.names, hyper.tolist(), strict=True))
        found = Statements(auxiliary=self._audit.stands_for)
        for label in self._labels(PRIOR):
            prior = stated.get(label)
            if prior and (prior.is_compound or prior.borrowed):
                found.priors[label] = _filled(prior.formula, setting)
            else:
                found.priors[label] = self._written(PRIOR, label, values)
            found.forms[label] = self._written(PRIOR, label, values, symbolic=True)
            mentioned = prior.formula.names if prior and prior.formula.is_text else set()
            found.names[label] = self._names(PRIOR, label) | (mentioned & setting.keys())
            varied = [self._origins[key] for key in self._keys(PRIOR, label)]
            exact = {each.copy_of for each in varied if each.names and not each.sites}
            is_exact = all(each.names <= {each.copy_of} for each in varied)
            if is_exact and exact and exact == found.names[label]:
                found.exact.add(label)
        for label in self._labels(LIKELIHOOD):
            found.likelihood[label] = self._written(LIKELIHOOD, label, values)
            found.forms[label] = self._written(LIKELIHOOD, label, values, symbolic=True)
            found.in_likelihood.update(self._names(LIKELIHOOD, label))
        for label in self._labels(ORIGINAL):
            if not self._is_as_before(label, values):
                found.originals[label] = self._written(ORIGINAL, label, values)
        return found

    def _place(self, site: str) -> tuple[int, str]:
        return self._order.get(site, 0), site

    def _labels(self, role: str) -> list[str]:
        return [label for own, label in self._audit.forms if own == role]

    def _keys(self, role: str, label: str) -> list[Key]:
        return [(role, label, i) for i in range(self._audit.forms[role, label][1])]

    def _names(self, role: str, label: str) -> frozenset[str]:
        keys = [*self._keys(role, label), ("term", label)]
        return joined([self._origins.get(key, Origin()) for key in keys]).names

    def _is_as_before(self, label: str, values: Mapping[Key, np.ndarray]) -> bool:
        old, new = (
            (self._audit.forms[role, label], [_numbers(values[k]) for k in self._keys(role, label)])
            for role in (ORIGINAL, PRIOR)
        )
        return old == new

    def _written(
        self, role: str, label: str, values: Mapping[Key, np.ndarray], symbolic: bool = False
    ) -> str:
        def parameter(key: Key) -> str:
            origin = self._origins[key]
            if origin.sites and origin.copy_of:
                site = origin.copy_of
                return (
                    site + self._index(values["site", site], values[key])
                    if origin.is_part
                    else site
                )
            if origin.sites:
                return f"f({', '.join(sorted(origin.sites, key=self._place))})"
            if symbolic and origin.names:
                return origin.copy_of or f"f({', '.join(sorted(origin.names))})"
            return self._constant(values[key], role == LIKELIHOOD, bool(origin.names))

        return self._audit.forms[role, label][0].format(*map(parameter, self._keys(role, label)))

    def _constant(self, value: np.ndarray, may_be_data: bool, is_varied: bool) -> str:
        """The likelihood's arrays are data, so they are named or counted, and never listed."""
        text = _numbers(value, 0 if may_be_data else SHOWN_VALUES)
        is_named = not is_varied and (may_be_data or text.endswith("values]"))
        return (is_named and self._column(value)) or text

    def _column(self, value: np.ndarray) -> str:
        """The one array of the data that holds these numbers, if there is one."""
        names = [
            name
            for name, data in self._binding.constants.items()
            if getattr(data, "size", 0) == value.size > 1
            and np.array_equal(np.ravel(data), value.ravel())
        ]
        return names[0] if len(names) == 1 else ""

    def _index(self, whole: np.ndarray, part: np.ndarray) -> str:
        """How `part` is picked out of a site. At a random position, its values tell."""
        distinct, firsts = np.unique(whole, return_index=True)
        if whole.size == 1:
            return ""
        if distinct.size < whole.size or not part.size or not np.isin(part, distinct).all():
            return "[…]"
        places = firsts[distinct.searchsorted(part.ravel())]
        axes = [
            str(own[0]) if (own == own[0]).all() else self._along(own, size)
            for own, size in zip(np.unravel_index(places, whole.shape), whole.shape, strict=True)
        ]
        return "" if set(axes) == {":"} else f"[{', '.join(axes)}]"

    def _along(self, places: np.ndarray, size: int) -> str:
        return ":" if np.array_equal(places, np.arange(size)) else self._column(places) or "…"


def _numbers(value: np.ndarray, most: int = SHOWN_VALUES) -> str:
    if value.size and np.isnan(value).all():
        return "…"
    if value.size and (value == value.flat[0]).all():
        return f"{float(value.flat[0]):.6g}"
    if value.ndim == 1 and value.size <= most:
        return f"[{', '.join(f'{x:.6g}' for x in value)}]"
    return f"[{' by '.join(map(str, value.shape))} values]"


def _filled(formula: Formula, setting: Mapping[str, float]) -> str:
    """Its text, with numbers in place of the varied names. A keyword is no such name."""
    return re.sub(
        r"(?<![\w.])\w+\b(?!\s*[=(])",
        lambda name: f"{setting[name[0]]:.6g}" if name[0] in setting else name[0],
        formula.text,
    )
