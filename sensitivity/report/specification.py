"""The report's tables of the priors, and of what was varied."""

from collections.abc import Iterator

from sensitivity.conclusions.priors import ends_of, how_varied, values_of
from sensitivity.report.cells import Table
from sensitivity.results.record import Record
from sensitivity.results.wording import listed

MOST_LISTED = 6


def _table(caption: str, header: list[str], rows: list[list[str]]) -> Table:
    """A table of words, without the columns that are blank."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    return Table(
        caption, [header[i] for i in kept], [[r[i] for i in kept] for r in rows], len(kept)
    )


def _meaning(record: Record, name: str) -> str:
    return record.display.titled(name) if record.display.titled(name) != name else ""


def priors(record: Record) -> Table:
    scenarios = record.about["scenarios"]
    stated = {
        name: {
            site: (
                each["priors"].get(site, ""),
                (each.get("templates", {}) | each["written"]).get(site, ""),
            )
            for site in (*each["priors"], *each["written"])
        }
        for name, each in scenarios.items()
    }
    rows = [
        [
            record.display(name) * (len(scenarios) > 1),
            site,
            _meaning(record, site),
            prior or varied,
            varied if prior and varied != prior else "",
        ]
        for name, own in stated.items()
        for site, (prior, varied) in own.items()
        if name == "base" or (prior, varied) != stated["base"].get(site)
    ]
    caption = "Every prior at its base values" + ", and what each scenario changes" * (
        len(scenarios) > 1
    )
    caption += "." + " f(…) is a function of those parameters." * any(
        "f(" in row[3] for row in rows
    )
    return _table(caption, ["Scenario", "Parameter", "Meaning", "Prior", "As written"], rows)


def varied(record: Record) -> Iterator[Table]:
    rows = []
    for name, axis in record.about["axes"].items():
        values = values_of(record, name)
        shown = ", ".join(record.written(name, value) for value in values)
        if len(values) > MOST_LISTED and values.dtype.kind in "iuf":
            shown = " to ".join(ends_of(record, name)) + ", on a log scale" * axis["log"]
        rows.append([name, _meaning(record, name), record.written(name, axis["base"]), shown])
    if rows:
        caption = f"The constants that were varied{how_varied(record)}."
        yield _table(caption, ["Constant", "Meaning", "Base", "Values"], rows)


def glossary(record: Record) -> Iterator[Table]:
    """The display names that the tables of priors and constants do not explain."""
    about, rows = record.about, []
    explained = {*about["scenarios"]["base"]["priors"], *record.varied}
    explained |= {*about["decisions"], *about["hypotheses"], *about["scenarios"]}
    for name in about.get("display", {}):
        if name not in explained and record.display(name) != name.replace("_", " "):
            rows.append([name, _meaning(record, name)])
    if rows:
        caption = "What other names in the code stand for."
        yield _table(caption, ["In the code", "In this report"], rows)


def unvaried(record: Record) -> str:
    """Which of the listed priors an automatic study left alone, and why."""
    sites: dict[str, list[str]] = {}
    for site, reason in record.about["automatic"].get("left_out", {}).items():
        if site in record.about["scenarios"]["base"]["priors"]:
            sites.setdefault(reason, []).append(site)
    parts = [f"for {listed(own, last='or')} ({reason})" for reason, own in sites.items()]
    return f"No constant was varied {'; nor '.join(parts)}." * bool(parts)
