"""Decision rules: how they are written, and how far each setting is from flipping them."""

import ast
import itertools
import math
from collections.abc import Callable, Collection, Mapping

from priors.errors import StudyError, unknown
from priors.expressions import MAX_LENGTH, Expression
from priors.prior import Formula, parse_targets
from priors.quoting import advice, parse, unquoted
from sensitivity.columns import OK, STATUSES
from sensitivity.results.about import Criterion
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.summaries import ROUNDING
from sensitivity.study.assessment import Assessment, Source, averaged_mean, joint_of
from sensitivity.study.spec import BASE, FULL

STATISTICS = {"P": "mean", **{name: name for name in ("mean", "sd", "median", "lower", "upper")}}
QUANTILES = ("median", "lower", "upper")
OF_MODELS = ("BF", "probability", "inclusion", "averaged")
ROPE_OUTCOMES = ("accept", "reject", "undecided")
# The margin of a value that is known to equal its threshold.
_TIE = 1e-12
_SIGNS = {ast.Gt: 1, ast.GtE: 1, ast.Lt: -1, ast.LtE: -1}


Test = Callable[[Source], Assessment]


def _extreme(pick: Callable[..., Estimate], margins: list[Estimate]) -> Estimate:
    """The margin of `and` (min) or `or` (max): that of the part which decides with most certainty."""
    least_trusted = max(margins, key=lambda margin: STATUSES.index(margin.status))
    if least_trusted.status != OK:
        return least_trusted
    return pick(margins, key=lambda margin: margin.value / max(margin.error, 1e-300))


class Decision:
    """A rule such as "P(mu > 0) > 0.95". `quantities` and `hypotheses` are what it needs."""

    def __init__(
        self, text: str, rope: Mapping[str, tuple[float, float]], hypotheses: Collection[str]
    ) -> None:
        self.text, self._known = text.strip(), hypotheses
        self._rope = {ast.unparse(Expression(key).tree): limits for key, limits in rope.items()}
        self.quantities: dict[str, Formula] = {}
        self.hypotheses: set[str] = set()
        self.comparisons: list[tuple[str, str]] = []
        """The Bayes factors that it names."""
        self.effects: set[str] = set()
        self.averaged: set[str] = set()
        """The quantities that it needs under every hypothesis."""
        self.blended: set[str] = set()
        """Those of them whose averaged sd or quantiles it needs."""
        self.criteria: list[Criterion] = []
        """For each of its comparisons. The first is that of the value which it shows."""
        self.is_joint = False
        """Whether it weighs all the hypotheses at once."""
        if len(self.text) > MAX_LENGTH:
            raise StudyError(f"A decision may have {MAX_LENGTH:,} characters at most.")
        try:
            self.assess = self._test(parse(self.text))
        except (SyntaxError, RecursionError, MemoryError, ValueError) as error:
            raise (error if isinstance(error, StudyError) else self._unreadable()) from None

    def _unreadable(self) -> StudyError:
        return StudyError(
            f"Cannot read the decision '{self.text[:200]}'. Write it like 'P(mu > 0) > 0.95', "
            "'lower(mu) > 0', 'BF(full, null) > 3' or 'ROPE(mu) == accept'." + advice(self.text)
        )

    def _test(self, node: ast.expr) -> Test:
        match node:
            case ast.BoolOp(op=op, values=values):
                return self._joined(
                    min if isinstance(op, ast.And) else max, list(map(self._test, values))
                )
            case ast.Compare(
                left=ast.Call(func=ast.Name(id="ROPE"), args=[subject]),
                ops=[ast.Eq() | ast.NotEq() as op],
                comparators=[ast.Name(id=outcome) | ast.Constant(value=str(outcome))],
            ):
                return self._rope_test(subject, outcome, 1 if isinstance(op, ast.Eq) else -1)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(
                type(op) in _SIGNS for op in ops
            ):
                pairs = zip(itertools.pairwise([left, *others]), ops, strict=True)
                tests = [
                    self._comparison(a, b, _SIGNS[type(op)], isinstance(op, ast.Gt | ast.Lt))
                    for (a, b), op in pairs
                ]
                return self._joined(min, tests)
        raise self._unreadable()

    @staticmethod
    def _joined(pick: Callable[..., Estimate], tests: list[Test]) -> Test:
        def test(source: Source) -> Assessment:
            parts = [each(source) for each in tests]
            return Assessment(parts[0].shown, _extreme(pick, [part.margin for part in parts]))

        return tests[0] if len(tests) == 1 else test

    def _comparison(self, left: ast.expr, right: ast.expr, sign: int, is_strict: bool) -> Test:
        first, second = _statistic(left), _statistic(right)
        if first is None and second is not None:
            return self._comparison(right, left, -sign, is_strict)
        if first is None:
            raise self._unreadable() if not isinstance(left, ast.Call) else self._unknown(left)
        name, arguments = first
        threshold = 0.0 if second else self._number(right)
        shown = ast.unparse(ast.BinOp(left, ast.Sub(), right) if second else left)
        self.criteria.append(
            {"statistic": shown, "threshold": threshold, "is_ratio": name in ("BF", "inclusion")}
        )
        if second is None:
            if name == "BF":
                return self._bayes_factor_test(arguments, threshold, sign)
            if name == "inclusion":
                return self._inclusion_test(arguments, threshold, sign)
            inner = self._inside(arguments) if name == "averaged" else first
            if inner[0] in ("P", "probability") and not 0 <= threshold <= 1:
                raise StudyError(f"In '{self.text}', a probability is compared with {threshold:g}.")
            if name == "probability":
                return self._probability_test(self._hypothesis(arguments), threshold, sign)
            if name == "averaged" and inner[0] in QUANTILES:
                return self._quantile_test(*inner, threshold, sign, is_strict)
            return _difference(
                self._estimate(name, arguments), lambda _: Estimate(threshold), sign, show_gap=False
            )
        if (
            STATISTICS.get(name) == STATISTICS.get(second[0]) == "mean"
            and len(arguments) == len(second[1]) == 1
        ):
            # Two expectations over the same draws: their difference has the exact error.
            terms = (
                ast.BinOp(ast.Constant(1.0), ast.Mult(), each[0]) for each in (arguments, second[1])
            )
            gap = self._estimate("mean", [ast.BinOp(next(terms), ast.Sub(), next(terms))])
            return _difference(gap, lambda _: Estimate(0.0), sign, show_gap=True)
        return _difference(self._estimate(*first), self._estimate(*second), sign, show_gap=True)

    def _unknown(self, call: ast.Call) -> StudyError:
        return unknown(
            "statistic",
            ast.unparse(call.func),
            [*STATISTICS, *OF_MODELS, "ROPE"],
            f"in '{self.text}'",
        )

    def _number(self, node: ast.expr) -> float:
        expression = Expression(ast.unparse(node))
        try:
            value = math.nan if expression.names else float(expression({}))
        except TypeError:
            value = math.nan
        if not math.isfinite(value):
            raise StudyError(
                f"In '{self.text}', the threshold '{expression.text}' must be a number."
            )
        return value

    def _estimate(self, name: str, arguments: list[ast.expr]) -> Callable[[Source], Estimate]:
        if name == "probability":
            hypothesis = self._hypothesis(arguments)
            return lambda source: joint_of(source).probability(hypothesis)[0]
        if name == "averaged":
            return self._averaged(*self._inside(arguments))
        quantity = self._quantity(name, arguments)
        return lambda source: source.statistic(STATISTICS[name], quantity)

    def _quantity(self, name: str, arguments: list[ast.expr]) -> str:
        if name not in STATISTICS or len(arguments) != 1:
            raise self._unreadable()
        text = ast.unparse(arguments[0])
        if name == "P" and not _may_be_event(arguments[0]):
            raise StudyError(f"In '{self.text}', P needs an event, as in P({text} > 0).")
        self.quantities[f"({text})"] = Formula(text)
        return f"({text})"

    def _weigh_all(self) -> None:
        if set(self._known) == {FULL, BASE}:
            raise StudyError(f"'{self.text}' compares models, so it needs [hypotheses] or subsets.")
        self.is_joint = True
        self.hypotheses.update(self._known)

    def _hypothesis(self, arguments: list[ast.expr]) -> str:
        self._weigh_all()
        return self._named(arguments, 1)[0]

    def _named(self, arguments: list[ast.expr], count: int) -> list[str]:
        if len(arguments) != count:
            raise self._unreadable()
        names = list(map(_as_name, arguments))
        for name in set(names) - set(self._known):
            raise unknown("hypothesis", name, self._known, f"in '{self.text}'")
        return names

    def _inside(self, arguments: list[ast.expr]) -> tuple[str, list[ast.expr]]:
        inner = _statistic(arguments[0]) if len(arguments) == 1 else None
        if inner is None or inner[0] not in STATISTICS:
            raise StudyError(
                f"In '{self.text}', averaged needs a statistic, as in averaged(mean(mu)) or "
                "averaged(P(mu > 0))."
            )
        return inner

    def _averaged(self, name: str, arguments: list[ast.expr]) -> Callable[[Source], Estimate]:
        self._weigh_all()
        self.averaged.add(quantity := self._quantity(name, arguments))
        if STATISTICS[name] == "mean":
            return lambda source: averaged_mean(source, quantity)
        self.blended.add(quantity)
        return lambda source: source.averaged(name, quantity)

    def _quantile_test(
        self, name: str, arguments: list[ast.expr], threshold: float, sign: int, is_strict: bool
    ) -> Test:
        """A quantile can rest on a null's value for many priors, so its gap to the threshold says
        little. The probability below the threshold gives the same verdict, and moves smoothly."""
        quantile = self._averaged(name, arguments)
        op = ast.LtE() if is_strict == (sign > 0) else ast.Lt()
        below = self._averaged("P", [ast.Compare(arguments[0], [op], [ast.Constant(threshold)])])

        def test(source: Source) -> Assessment:
            shown, rule = quantile(source), source.hypotheses.rule
            if rule.interval == "eti" or name == "median":
                level = Estimate(float(rule.levels[QUANTILES.index(name)]))
                return Assessment(shown, level.minus(below(source)).times(sign))
            margin = shown.minus(Estimate(threshold)).times(sign)
            if max(abs(margin.value), margin.error) <= ROUNDING * abs(threshold):
                margin = margin._replace(value=-_TIE if is_strict else _TIE, error=0.0)
            return Assessment(shown, margin)

        return test

    def _probability_test(self, hypothesis: str, threshold: float, sign: int) -> Test:
        def test(source: Source) -> Assessment:
            [shown] = (joint := joint_of(source)).probability(hypothesis)
            [odds] = joint.log_odds({hypothesis})
            if odds.status != OK or threshold in (0, 1):
                return Assessment(shown, shown.minus(Estimate(threshold)).times(sign))
            needed = Estimate(math.log(threshold / (1 - threshold)))
            return Assessment(shown, odds.minus(needed).times(sign))

        return test

    def _inclusion_test(self, arguments: list[ast.expr], threshold: float, sign: int) -> Test:
        self._weigh_all()
        if len(arguments) != 1:
            raise self._unreadable()
        self.effects.add(effect := ", ".join(map(str, parse_targets(_as_name(arguments[0])))))
        return self._ratio_test(lambda s: joint_of(s).log_inclusion(effect)[0], threshold, sign)

    def _bayes_factor_test(self, arguments: list[ast.expr], threshold: float, sign: int) -> Test:
        top, bottom = self._named(arguments, 2)
        self.hypotheses.update((top, bottom))
        self.comparisons.append((top, bottom))
        return self._ratio_test(lambda s: s.log_bayes_factor(top, bottom), threshold, sign)

    def _ratio_test(self, of: Callable[[Source], Estimate], threshold: float, sign: int) -> Test:
        if threshold <= 0:
            raise self._unreadable()

        def test(source: Source) -> Assessment:
            log = of(source)
            ratio = math.inf if log.value > 709 else math.exp(log.value)
            margin = log.minus(Estimate(math.log(threshold))).times(sign)
            return Assessment(log._replace(value=ratio, error=ratio * log.error), margin)

        return test

    def _rope_test(self, subject: ast.expr, outcome: str, sign: int) -> Test:
        if outcome not in ROPE_OUTCOMES:
            raise unknown("ROPE outcome", outcome, ROPE_OUTCOMES, f"in '{self.text}'")
        if (name := ast.unparse(subject)) not in self._rope:
            key = name if name.isidentifier() else f'"{name}"'
            raise StudyError(
                f"'{self.text}' needs the limits of its region: "
                f"add {key} = [low, high] under [rope]."
            )
        low, high = map(Estimate, self._rope[name])
        shown = f"Margin by which {name} meets the rule"
        self.criteria.append({"statistic": shown, "threshold": 0.0, "is_ratio": False})
        ends = [self._estimate(end, [subject]) for end in ("lower", "upper")]

        def test(source: Source) -> Assessment:
            lower, upper = (end(source) for end in ends)
            accept = _extreme(min, [lower.minus(low), high.minus(upper)])
            reject = _extreme(max, [lower.minus(high), low.minus(upper)])
            margins = (accept, reject, _extreme(max, [accept, reject]).times(-1))
            margin = margins[ROPE_OUTCOMES.index(outcome)].times(sign)
            return Assessment(margin, margin)

        return test


def _statistic(node: ast.expr) -> tuple[str, list[ast.expr]] | None:
    match node:
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return (name, arguments) if name in STATISTICS or name in OF_MODELS else None
    return None


def _as_name(node: ast.expr) -> str:
    """A name that is no expression, such as a:b, is written in quotes."""
    return str(node.value) if isinstance(node, ast.Constant) else unquoted(ast.unparse(node))


def _may_be_event(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in ("all", "any", "where")
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare | ast.BoolOp)


def _difference(
    left: Callable[[Source], Estimate],
    right: Callable[[Source], Estimate],
    sign: int,
    *,
    show_gap: bool,
) -> Test:
    def test(source: Source) -> Assessment:
        estimate = left(source)
        gap = estimate.minus(right(source))
        return Assessment(gap if show_gap else estimate, gap.times(sign))

    return test
