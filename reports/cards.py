"""A report arranged for reading: each claim with all that belongs to it, under its sentence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from causalcheck.engine.stats.finding import Finding
from causalcheck.reports import figures
from causalcheck.reports.drawing import Chart, Tags
from causalcheck.reports.overview import Overview, Tally, grouped
from causalcheck.reports.schema import ClaimResult, Report

MOST_OPEN = 12
"""With more claims than this, each is folded to a line until it is asked for."""


@dataclass(frozen=True)
class Card:
    claim: ClaimResult
    charts: Sequence[Chart]
    tags: Tags


@dataclass(frozen=True)
class Topic:
    """The claims that say the same in different settings."""

    tally: Tally
    cards: Sequence[Card]
    forest: Chart | None
    """With a row for each measured claim."""

    @property
    def first(self) -> ClaimResult:
        return self.cards[0].claim

    @property
    def measured(self) -> list[Card]:
        return [card for card in self.cards if card.claim.verdict != "error"]


class Arrangement:
    """What the page shows and `render` exports."""

    def __init__(self, report: Report) -> None:
        self.report, self.overview = report, Overview(report)
        self.paper, self.errors = self.overview.replication, self.overview.errors
        self.is_folded = self.overview.claims.measured > MOST_OPEN
        named = [claim.setting for claim in report.claims]
        named += [effect.setting for effect in report.effects]
        self.settings = list(dict.fromkeys(filter(None, named)))
        self._searches = figures.searches(report)
        tallies = {"": self.overview.claims}
        if self.paper and self.paper.claims is not None and self.paper.audits is not None:
            tallies = {"The paper's claims": self.paper.claims, "Our audits": self.paper.audits}
        self.chapters = {
            title: list(map(self._topic, tally.by_sentence))
            for title, tally in tallies.items()
            if tally
        }
        self.paper_charts = list(figures.against_the_paper(self.paper.values if self.paper else []))

    @property
    def topics(self) -> list[Topic]:
        return [topic for topics in self.chapters.values() for topic in topics]

    def figures(self) -> Iterator[tuple[str, Chart]]:
        """Each with a caption. A claim that is a row of its topic's chart gets no second one."""
        yield from ((f"{chart.title}.", chart) for chart in self.paper_charts)
        for topic in self.topics:
            if topic.forest:
                yield topic.first.hypothesis, topic.forest
            for card in topic.measured:
                where = f" in {card.claim.setting}" if card.claim.setting else ""
                for chart in card.charts:
                    if not topic.forest or chart.gutter or len(card.claim.effects) > 1:
                        yield f"{chart.title}. The claim{where}: {card.claim.hypothesis}", chart

    def disputed(self) -> list[tuple[ClaimResult, Finding]]:
        """The effects on which our test and the paper's disagree, each once."""
        found = {
            (effect.setting, effect.metric, effect.name, effect.p): (claim, effect)
            for claim in reversed(self.report.claims)
            for effect in claim.effects
            if (second := effect.percentile or effect.studentized) and second.disagrees
        }
        return sorted(found.values(), key=lambda pair: -pair[1].p)

    def not_run(self) -> dict[str, list[str]]:
        """By sentence, the settings in which a claim has no verdict."""
        planned = self.report.plan.claims if self.report.plan else {}
        by_sentence = grouped(
            self.report.not_run, lambda c: planned[c.id].hypothesis if c.id in planned else c.claim
        )
        return {said: [c.setting for c in each if c.setting] for said, each in by_sentence.items()}

    def _topic(self, tally: Tally) -> Topic:
        measured = [claim for claim in tally.claims if claim.verdict != "error"]
        return Topic(tally, list(map(self._card, tally.claims)), figures.across_settings(measured))

    def _card(self, claim: ClaimResult) -> Card:
        charts = figures.of_a_claim(claim)
        if claim.effects:  # a search goes with the first claim that tests what it picked
            model = (claim.setting or "").partition("/")[2]
            charts += self._searches.pop(model if model in self._searches else "", [])
        named = [claim.setting, *(effect.setting for effect in claim.effects)]
        if claim.setting is None:
            cells = (c for t in claim.tables for row in (t.columns, *t.rows) for c in row)
            named += (cell for cell in cells if cell in self.settings)
        settings = list(dict.fromkeys(filter(None, named)))
        return Card(claim, charts, Tags(settings, claim.verdict, claim.claim))
