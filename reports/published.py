"""How a report's effects compare with a paper's: one label for each published value."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from causalcheck.engine.stats.finding import Agreement, Finding, Published, compare
from causalcheck.reports.schema import Report

Value = tuple[str | None, str, str]
"""A published value's setting, metric and edit."""

COUNTED_AS: dict[Agreement, str] = {
    "consistent": "consistent",
    "smaller": "smaller",
    "larger": "larger",
    "absent": "absent",
    "opposite": "opposite in sign",
    "cannot tell": "too uncertain to tell",
}
SHOWN_AS: dict[Agreement, str] = {"cannot tell": "cannot tell", "not comparable": "not comparable"}


def with_one_label(report: Report) -> Report:
    """Claims can measure one edit on different numbers of rows. The most rows speak for all."""
    best = _best(report.effects)

    def labelled(effect: Finding) -> Finding:
        if (paper := effect.published) is None or paper.on_rows is None:
            return effect
        speaker = best[_value(effect, paper)]
        paper = replace(paper, measured_is=compare(speaker, paper.change), on_rows=speaker.n)
        return replace(effect, published=paper)

    claims = [replace(c, effects=list(map(labelled, c.effects))) for c in report.claims]
    return replace(report, claims=claims)


def against_the_paper(report: Report) -> str | None:
    """Each published value is counted once, and those that cannot be compared, apart."""
    counts = Counter(e.published.measured_is for e in _best(report.effects).values() if e.published)
    untested = counts.pop("not comparable", 0)
    sentences = []
    if counts:
        parts = "; ".join(
            f"{counts[label]} {text}" for label, text in COUNTED_AS.items() if counts[label]
        )
        sentences.append(f"Against {counts.total()} published effects, ours are: {parts}.")
    if untested:
        sentences.append(
            f"Published effects that are not comparable, since our edit never fired or had too "
            f"few rows: {untested}."
        )
    return " ".join(sentences) or None


def agreement(effect: Finding) -> str:
    assert effect.published is not None
    label, rows = effect.published.measured_is, effect.published.on_rows
    where = f" (on {rows:,} rows)" if rows and rows != effect.n else ""
    return SHOWN_AS.get(label, f"ours is {label}") + where


def _best(effects: Iterable[Finding]) -> dict[Value, Finding]:
    return {
        _value(effect, effect.published): effect
        for effect in sorted(effects, key=lambda effect: effect.n)
        if effect.published
    }


def _value(effect: Finding, paper: Published) -> Value:
    return effect.setting, effect.metric, paper.edit
