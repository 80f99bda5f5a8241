"""The end of a run in the terminal: the answer, and then each claim with its settings."""

from collections import Counter
from collections.abc import Iterator

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.units import in_unit, p_value
from causalcheck.engine.text import wrapped
from causalcheck.reports.overview import Overview, Tally, counted, grouped, listed, title_of
from causalcheck.reports.published import agreement
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.summary import answer, interval, number, published_share, share, tested

HEADINGS = "What held", "What held in some settings", "What was refuted", "What is inconclusive"
LEGEND = "After each change, in brackets, is its 95% interval."
MOST_NAMED = 3
SCREEN_LINES = 40


def closing_text(report: Report, with_reasons: bool = False) -> str:
    """Its first line is the answer. A long one says it again, since that has scrolled away."""
    overview = Overview(report)
    blocks = [
        wrapped("\n".join([f"{overview.headline}.", *answer(overview), *_why_it_fails(report)])),
        *_errors(overview),
        *_ClaimList(report, with_reasons).blocks(),
        wrapped("\n".join(_footnotes(overview))),
    ]
    text = "\n\n".join(filter(None, blocks))
    if text.count("\n") > SCREEN_LINES:
        text += "\n\n" + wrapped(f"{overview.headline}. Verdicts: {overview.claims.in_words}.")
    return text


def _why_it_fails(report: Report) -> Iterator[str]:
    missed = [c for c in report.claims if c.required and c.verdict in ("refuted", "inconclusive")]
    if missed:
        yield (
            f"The run fails, because the study requires {counted(len(missed), 'claim')} that "
            f"{'is' if len(missed) == 1 else 'are'} not supported."
        )


def _errors(overview: Overview) -> Iterator[str]:
    for group in overview.errors:
        which = counted(len(group.claims), "claim")
        if overview.claims.measured or len(overview.errors) > 1:
            names = [claim.id for claim in group.claims]
            more = [f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
            which += f" ({listed([*names[:MOST_NAMED], *more])})"
        message = "\n".join(f"  {line}" for line in group.message.split("\n"))
        yield wrapped(f"This stopped {which}:\n{message}")


def _footnotes(overview: Overview) -> Iterator[str]:
    report = overview.report
    judged = [claim for claim in report.claims if claim.verdict != "error"]
    if any(effect.has_interval for claim in judged for effect in claim.deciding_effects):
        yield LEGEND
    for note, claims in grouped((c for c in judged if c.note), lambda claim: claim.note).items():
        yield f"On {listed({c.setting or title_of(c.claim): None for c in claims})}: {note}"
    if (origin := report.provenance) and (origin.model_sha256 or origin.models):
        tokens = counted(report.work.generated_tokens, "token")
        yield f"This run generated or scored {tokens}, in {origin.dtype} on {origin.device}."


class _ClaimList:
    def __init__(self, report: Report, with_reasons: bool) -> None:
        self._judged = Tally([claim for claim in report.claims if claim.verdict != "error"])
        self._with_reasons = with_reasons
        self._shown: dict[tuple[object, ...], int] = {}
        """Under which claim's number each change first stands."""

    def blocks(self) -> Iterator[str]:
        sections, place = grouped(self._judged.by_sentence, _heading), 0
        for heading in filter(sections.__contains__, HEADINGS):
            lines = [heading]
            for alike in sections[heading]:
                place += 1
                sentence = f"{place:>3}. {alike.claims[0].hypothesis}"
                lines += [wrapped(sentence, hanging=len(f"{place}. ")), *self._rows(alike, place)]
            yield "\n".join(lines)

    def _rows(self, alike: Tally, place: int) -> Iterator[str]:
        """The heading gives the verdict, unless the settings differ in theirs."""
        is_mixed = len(Counter(claim.verdict for claim in alike.claims)) > 1
        labels = [
            ", ".join(filter(None, [claim.setting, claim.verdict * is_mixed]))
            for claim in alike.claims
        ]
        width = max(len(label) + 2 if label else 0 for label in labels)
        for label, claim in zip(labels, alike.claims, strict=True):
            for index, text in enumerate(self._findings(claim, place)):
                if index == 0 and label:
                    yield wrapped(f"       {f'{label}:':<{width}}{text}", hanging=width)
                else:
                    yield wrapped(f"       {'':<{width}}{text}")

    def _findings(self, claim: ClaimResult, place: int) -> Iterator[str]:
        """The numbers where they speak for themselves, and the reason where they do not."""
        effects = claim.deciding_effects
        needs_words = any(each.has_enough_rows and not each.is_testable for each in effects)
        fails = claim.required and claim.verdict != "supported"
        if self._with_reasons or needs_words or fails or not effects:
            yield claim.reason
            return
        for effect in effects:
            key = effect.setting or claim.setting, effect.name, effect.metric, effect.estimate
            if (first := self._shown.setdefault(key, place)) != place:
                yield f"The same change as under claim {first}{_test(effect)}."
            else:
                name = f"{effect.name}: " * (len(effects) > 1)
                yield f"{name}{_change(effect, names_the_other=not name)}"
        yield from claim.remarks_on("protocol", "sample size", "result")


def _heading(alike: Tally) -> str:
    if held := alike.count("supported"):
        return HEADINGS[held < len(alike)]
    return HEADINGS[2 if alike.count("refuted") else 3]


def _change(effect: Finding, names_the_other: bool) -> str:
    """As in "logit difference -2.65 nats [-2.86, -2.48] from 3.12, p < 0.0001"."""
    metric, other = title_of(effect.metric), effect.treatment.against
    text = "" if metric.lower() in effect.unit.lower().replace("-", " ") else f"{metric} "
    text += in_unit(number(effect.estimate, effect), effect)
    if effect.has_interval:
        text += _unbroken(" ", f"[{interval(effect, ', ')}]")
    if other:
        text += f" against {other}" * (names_the_other and other in effect.name)
    else:
        text += f" from {number(effect.baseline, effect, sign='')}"
    second = effect.percentile or effect.studentized
    remarks = ["a small effect"] * effect.small
    remarks += ["the paper's test disagrees"] * bool(second and second.disagrees)
    if effect.share:
        published = published_share(effect)
        remarks.append(
            f"ends at {share(effect)} of the baseline"
            + f" (published: {published})" * bool(published)
        )
    if effect.published:
        remarks.append(f"published: {effect.published.change:+g}, {agreement(effect)}")
    return "; ".join([text + _test(effect), *remarks])


def _test(effect: Finding) -> str:
    if not effect.has_enough_rows:
        return f", on {counted(effect.n, 'row')}, too few for a verdict"
    p, of = tested(effect)
    is_of_a_change = effect.judged_by is None or effect.judged_by.rule == "verdict_on"
    return _unbroken(", ", p_value(p)) + f" for {of}" * (not is_of_a_change)


def _unbroken(before: str, text: str) -> str:
    return before + text.replace(" ", "\N{NO-BREAK SPACE}")
