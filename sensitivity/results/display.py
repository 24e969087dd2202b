"""The names and units under which a reader meets a study's quantities, constants and decisions."""

import re
from collections.abc import Iterable, Iterator

from sensitivity.results.about import About

CONSTANTS = {
    "loc": "centre",
    "scale": "scale",
    "rate": "rate",
    "concentration": "concentration",
    "df": "degrees of freedom",
    "low": "lower bound",
    "high": "upper bound",
}


def mentions(names: Iterable[str]) -> re.Pattern[str]:
    """Finds the names in an expression, but not a function or a keyword that is spelt like one."""
    options = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![\w.])(?:{options})(?![\w(]|=(?!=))")


class Display:
    """Call it with a name from the code. One that the study does not rename stays as it is."""

    def __init__(self, about: About) -> None:
        stated = about.get("display", {})
        self.names = {key: each["name"] for key, each in stated.items() if each["name"]}
        self._units = {key: each["unit"] for key, each in stated.items() if each["unit"]}
        self._stated = mentions(self.names)
        if about.get("automatic"):
            self.names = dict(self._automatic(about)) | self.names

    def __call__(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        site, bracket, element = name.partition("[")
        if bracket and site in self.names:
            return f"{self.names[site]} [{element}"
        return self.within(name) if " + " in name or "(" in name else name

    def within(self, expression: str) -> str:
        return self._stated.sub(lambda found: self.names[found[0]], expression)

    def unit(self, name: str) -> str:
        return self._units.get(name) or self._units.get(name.partition("[")[0], "")

    def titled(self, name: str) -> str:
        """With the unit, for an axis or a heading."""
        return f"{self(name)} ({unit})" if (unit := self.unit(name)) else self(name)

    def amount(self, name: str, text: str) -> str:
        return f"{text} {self.unit(name)}".rstrip()

    def _automatic(self, about: About) -> Iterator[tuple[str, str]]:
        """The author never chose these constants' names, so they are called what they are."""
        constants = mentions(about["axes"])
        for site, prior in about["scenarios"]["base"]["written"].items():
            for name in constants.findall(prior):
                if kind := CONSTANTS.get(name.rpartition("_")[2]):
                    yield name, f"prior {kind} of {self(site)}"
