"""How a report's effects compare with a paper's: one label for each published value."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from causalcheck.engine.stats.finding import Agreement, Finding, Published, compare
from causalcheck.engine.stats.share import judge_share
from causalcheck.engine.stats.units import figure
from causalcheck.reports.schema import ClaimResult, Report

Value = tuple[str | None, str, str]
"""A published value's setting, metric and edit."""

SHOWN_AS: dict[Agreement, str] = {"cannot tell": "cannot tell", "not comparable": "not comparable"}
Match = Literal["disagrees", "cannot tell", "agrees", "not comparable"]
MATCH_OF: dict[str, Match] = {
    "consistent": "agrees",
    "cannot tell": "cannot tell",
    "not comparable": "not comparable",
}
"""Any other label is a way of disagreeing."""


@dataclass(frozen=True)
class PublishedValue:
    """A paper's value beside ours: a change in a metric, or a share of the baseline."""

    claim: ClaimResult
    effect: Finding
    """The one that measures it on the most rows."""
    is_share: bool
    published: float
    ours: float
    ci: tuple[float, float]
    label: str
    """An `Agreement`. A share that disagrees is "lower" or "higher"."""

    @property
    def match(self) -> Match:
        return MATCH_OF.get(self.label, "disagrees")

    @property
    def said(self) -> str:
        if self.match != "disagrees":
            return self.match
        return {"opposite": "opposite sign", "absent": "no effect in ours"}.get(
            self.label, f"ours is {self.label}"
        )

    @property
    def in_words(self) -> tuple[str, str]:
        """The published value, and ours with its interval."""

        def printed(value: float) -> str:
            return f"{value:z.0f}%" if self.is_share else figure(value, self.effect.smallest_effect)

        ours = f"{printed(self.ours)} [{', '.join(map(printed, self.ci))}]"
        return printed(self.published), "–" if self.match == "not comparable" else ours

    @property
    def distance(self) -> float:
        """From the published value, in half-widths of our interval."""
        reach = (self.ci[1] - self.ci[0]) / 2
        return abs(self.ours - self.published) / reach if reach else 0.0


def published_values(report: Report) -> list[PublishedValue]:
    """Each once. Those that disagree come first, and of those, the ones of the opposite sign."""
    found: dict[Value, PublishedValue] = {}
    pairs = ((claim, effect) for claim in report.claims for effect in claim.effects)
    for claim, effect in sorted(pairs, key=lambda pair: (pair[1].n, pair[1].decides)):
        if paper := effect.published:
            numbers = paper.change, effect.estimate, effect.ci
            value = PublishedValue(claim, effect, False, *numbers, paper.measured_is)
            found[_value(effect, paper)] = value
        elif (share := effect.treatment.published_share) is not None and not effect.control:
            found[effect.setting, effect.metric, effect.name] = _share(report, claim, effect, share)
    order = get_args(Match).index
    return sorted(
        found.values(), key=lambda v: (order(v.match), v.label != "opposite", -v.distance)
    )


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


def agreement(effect: Finding) -> str:
    assert effect.published is not None
    label, rows = effect.published.measured_is, effect.published.on_rows
    where = f" (on {rows:,} rows)" if rows and rows != effect.n else ""
    return SHOWN_AS.get(label, f"ours is {label}") + where


def _share(report: Report, claim: ClaimResult, effect: Finding, published: float) -> PublishedValue:
    """It agrees if it is shown to lie within the study's tolerance."""
    if not (effect.share and effect.is_testable):
        return PublishedValue(claim, effect, True, published, 0, (0, 0), "not comparable")
    margin, level = report.study["circuit"]["tolerance"], report.study["statistics"]["level"]
    verdict = judge_share(effect, published - margin, published + margin, level).verdict
    side = "lower" if effect.share.percent < published else "higher"
    label = {"supported": "consistent", "refuted": side}.get(verdict, "cannot tell")
    ours = effect.share.percent, effect.share.ci
    return PublishedValue(claim, effect, True, published, *ours, label)


def _best(effects: Iterable[Finding]) -> dict[Value, Finding]:
    return {
        _value(effect, effect.published): effect
        for effect in sorted(effects, key=lambda effect: effect.n)
        if effect.published
    }


def _value(effect: Finding, paper: Published) -> Value:
    return effect.setting, effect.metric, paper.edit
