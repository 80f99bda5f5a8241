"""A report's answer, worked out from its fields. The page and the terminal both print it."""

import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from causalcheck.engine.stats.control import judge_no_lead
from causalcheck.engine.stats.judgement import Verdict
from causalcheck.engine.stats.multiplicity import holm
from causalcheck.engine.wording import counted, listed, sentence
from causalcheck.reports.published import Match, PublishedValue, published_values
from causalcheck.reports.schema import ClaimResult, Provenance, Report

EARLIER_RULES = "These verdicts were made under earlier rules, and a run today could give others."
MATCHES: dict[Match, tuple[str, str]] = {
    "agrees": ("agrees", "agree"),
    "disagrees": ("disagrees", "disagree"),
    "cannot tell": ("is too uncertain to tell", "are too uncertain to tell"),
}
"""How to say it of one published value, and of several."""


@dataclass(frozen=True)
class Tally:
    """Some claims, counted by verdict."""

    claims: Sequence[ClaimResult]

    def __len__(self) -> int:
        return len(self.claims)

    def count(self, verdict: Verdict) -> int:
        return sum(claim.verdict == verdict for claim in self.claims)

    @property
    def measured(self) -> int:
        return len(self) - self.count("error")

    @property
    def in_words(self) -> str:
        """As in "3 supported, 1 refuted and 2 errors"."""
        counts = ((self.count(verdict), verdict) for verdict in get_args(Verdict))
        return listed(counted(n, v) if v == "error" else f"{n} {v}" for n, v in counts if n)

    @property
    def by_sentence(self) -> list[Tally]:
        """The claims that say the same in different settings, together. What held comes first."""
        alike = grouped(self.claims, lambda claim: (claim.claim, claim.hypothesis)).values()
        names = list(dict.fromkeys(c.claim for c in self.claims))

        def order(each: Tally) -> tuple[float, int, tuple[bool, ...]]:
            first = each.claims[0]
            return -each.count("supported") / len(each), names.index(first.claim), _place(first)

        return sorted(map(Tally, alike), key=order)


@dataclass(frozen=True)
class ErrorGroup:
    message: str
    """The cause and the remedy."""
    claims: Sequence[ClaimResult]


@dataclass(frozen=True)
class Replication:
    source: str
    caveat: str
    claims: Tally | None
    """The paper's own. None if the study does not say which those are."""
    audits: Tally | None
    """The rest, which the study adds."""
    values: Sequence[PublishedValue]
    """Each published value once, the worst disagreement first."""

    def count(self, match: Match) -> int:
        return sum(value.match == match for value in self.values)

    @property
    def values_in_words(self) -> str | None:
        compared = [(self.count(match), words) for match, words in MATCHES.items()]
        sentences = []
        if total := sum(n for n, _ in compared):
            parts = listed(f"{n:,} {words[n > 1]}" for n, words in compared if n)
            sentences.append(f"Of {counted(total, 'published value')} compared with ours, {parts}.")
        if apart := self.count("not comparable"):
            sentences.append(
                f"{counted(apart, 'published value')} could not be compared, since our edit never "
                "fired or had too few rows."
            )
        return " ".join(sentences) or None


@dataclass(frozen=True)
class Overview:
    report: Report

    @property
    def claims(self) -> Tally:
        return Tally(self.report.claims)

    @property
    def headline(self) -> str:
        """The answer in a line, without a full stop."""
        claims = self.claims
        if not claims.measured:
            return "Nothing was measured"
        if standing := self._standing_of_the_paper():
            return standing
        held, total = claims.count("supported"), claims.measured
        if total == 1:
            [verdict] = (claim.verdict for claim in claims.claims if claim.verdict != "error")
            found = f"One claim is {verdict}"
        elif held == total:
            found = f"{'Both' if total == 2 else f'All {total}'} claims are supported"
        else:
            found = f"{held or 'None'} of {total} claims {'are' if held > 1 else 'is'} supported"
        return found + _and_errors(claims)

    @property
    def models(self) -> list[str]:
        study = self.report.study
        return [each["name"] for each in (study.get("models") or {"": study["model"]}).values()]

    @property
    def subjects(self) -> list[str]:
        """What the edits act on, each as a phrase such as "a circuit of 4 attention heads"."""
        study, found = self.report.study, []
        for name, origin in origins(self.report).items():
            if feature := origin.feature:
                kind, of = (
                    "steering vector" if origin.search else "feature",
                    f" of {name}" * bool(name),
                )
                found.append(f"a {kind} at layer {feature.layer}{of} ({feature.name})")
        parts = [study["component"]] if study.get("component") else []
        parts = parts or list((study.get("components") or {}).values())
        kinds = {
            "heads": "attention head",
            "neurons": "neuron",
            "mlps": "MLP",
            "attention": "attention layer",
            "layers": "residual layer",
        }
        sites = {word: {s for p in parts for s in p.get(key, ())} for key, word in kinds.items()}
        if sizes := listed(counted(len(each), word) for word, each in sites.items() if each):
            found.append(f"a circuit of {sizes}")
        if any(origin.transcoders_sha256 for origin in origins(self.report).values()):
            found.append("sets of transcoder features")
        return found

    @property
    def tested(self) -> str:
        """What was tested, on which model, in a sentence."""
        about = f" about {listed(self.subjects)}" if self.subjects else ""
        verb = "tested" if self.claims.measured else "was to test"
        claims, models = counted(len(self.claims), "claim"), listed(self.models)
        return f"The study '{self.report.study['name']}' {verb} {claims}{about} on {models}."

    @property
    def controls(self) -> Tally:
        """The claims that an edit does more than like edits of something else."""
        return Tally([claim for claim in self.report.claims if _is_against_controls(claim)])

    @property
    def controls_in_words(self) -> str | None:
        """Whether the edit beat its controls. None if nothing was measured."""
        if not self.claims.measured:
            return None
        if not (tests := self.controls):
            return "No claim was tested against controls, so other edits may have the same effect."
        kinds = {e.treatment.against: None for c in tests.claims for e in c.effects if e.control}
        named = f"controls ({listed(filter(None, kinds))})" if any(kinds) else "controls"
        won, total = tests.count("supported"), len(tests)
        if total == 1:
            did = {"supported": "beat", "refuted": "did not beat"}.get(tests.claims[0].verdict)
            return f"The edit {did or 'was not shown to beat'} its {named}."
        if won == total:
            return f"The edit beat its {named} in {'both' if won == 2 else f'all {won}'} tests."
        rest = Tally([claim for claim in tests.claims if claim.verdict != "supported"])
        return f"The edit beat its {named} in {won or 'none'} of {total} tests ({rest.in_words})."

    @property
    def supported_after_holm(self) -> int | None:
        """Corrected for all measured claims. None where there is nothing to correct."""
        judged = [claim for claim in self.report.claims if claim.verdict != "error"]
        if len(judged) < 2 or not self.claims.count("supported") or self.report.has_earlier_rules:
            return None
        # One that rests on counts has no p-value.
        p_values = [(claim.p or 0.0) if claim.verdict == "supported" else 1.0 for claim in judged]
        return sum(p < self.report.study["statistics"]["level"] for p in holm(p_values))

    @property
    def replication(self) -> Replication | None:
        if not (paper := self.report.study.get("published")):
            return None
        own = audits = None
        if (names := paper.get("claims")) is not None:
            own = Tally([claim for claim in self.report.claims if claim.claim in names])
            audits = Tally([claim for claim in self.report.claims if claim.claim not in names])
        values = published_values(self.report)
        return Replication(paper["source"], paper.get("caveat", ""), own, audits, values)

    @property
    def errors(self) -> list[ErrorGroup]:
        """By cause, the commonest first."""
        failed = (claim for claim in self.report.claims if claim.verdict == "error")
        groups = (ErrorGroup(*each) for each in grouped(failed, lambda c: c.reason).items())
        return sorted(groups, key=lambda group: -len(group.claims))

    @property
    def overrides(self) -> list[str]:
        """Each KEY=VALUE by which the command changed the study."""
        try:
            words = shlex.split(self.report.command or "")
        except ValueError:  # removing a secret can take a closing quote with it
            words = (self.report.command or "").split()
        return [w.removeprefix("--study-set=") for w in words if w.startswith("--study-set=")]

    @property
    def rows(self) -> tuple[int, int] | None:
        """The fewest and the most prompts behind an effect."""
        counts = [effect.n for effect in self.report.effects]
        return (min(counts), max(counts)) if counts else None

    @property
    def not_run(self) -> dict[str, int | None]:
        """By name, how many of the study's claims have no verdict here. None is all of them."""
        counts: dict[str, int | None] = dict(Counter(c.claim for c in self.report.not_run))
        seen = counts.keys() | {claim.claim for claim in self.report.claims}
        declared = self.report.study["claims"]["declared"]
        return counts | {name: None for name in declared if name not in seen}

    @property
    def caveats(self) -> list[str]:
        """What was left out or cut down, and what else to know before trusting the answer."""
        found, work = [EARLIER_RULES] * self.report.has_earlier_rules, self.report.work
        found += self._left_out()
        if too_few := sum(map(_has_too_few_rows, self.report.claims)):
            found.append(f"{counted(too_few, 'claim')} had too few rows for a verdict.")
        if work.changed_on_recheck:
            found.append(
                f"{work.changed_on_recheck} of {work.rechecked} outputs changed when generated "
                "again in another batch. An edit that does nothing could change about as large a "
                "share."
            )
        return found

    def _left_out(self) -> Iterator[str]:
        report = self.report
        waiting = sum(claim.selected for claim in report.not_run)
        if waiting:
            yield (
                "The run stopped early, or was one shard of several, so this report is partial: "
                f"{counted(waiting, 'selected claim')} got no verdict."
            )
        elif report.partial and not self.errors:
            yield "The run stopped early, so this report is partial."
        parts, total = [], len(report.claims) + len(report.not_run)
        if unselected := len(report.not_run) - waiting:
            parts.append(f"{unselected} of the study's {total} claims")
        if absent := [title_of(name) for name, count in self.not_run.items() if count is None]:
            parts.append(f"all claims on {listed(absent)}")
        plan = report.plan
        if plan and plan.names_files and not all(c.is_bundled for c in plan.claims.values()):
            parts.append("any claims in files that its command does not name")
        if parts:
            yield f"This run is partial: it leaves out {', and '.join(parts)}."

    def _standing_of_the_paper(self) -> str | None:
        """Its claims and its values must both bear a paper out before it is said to replicate."""
        if not (paper := self.replication):
            return None
        own = paper.claims
        if own is None:  # then those with a published value speak for it
            own = Tally(list({value.claim.id: value.claim for value in paper.values}.values()))
        held = own.count("supported") + paper.count("agrees")
        failed = own.count("refuted") + paper.count("disagrees")
        undecided = len(own) + len(paper.values) - held - failed
        if not (own.measured or paper.values):
            return None
        names = self.report.study["published"].get("claims")
        is_whole = not any(names is None or name in names for name in self.not_run)
        subject = "the paper" if is_whole else "the tested part of the paper"
        if not (held or failed):
            return f"This run cannot tell whether {subject} replicates"
        if held >= failed and undecided > held + failed:
            return f"This run leaves most of {subject} undecided"
        if held == failed:
            found = "replicates only in part"
        else:
            found = "mostly " * bool(held and failed)
            found += "replicates" if held > failed else "does not replicate"
        return sentence(f"{'where this run can tell, ' * bool(undecided)}{subject} {found}")


def origins(report: Report) -> dict[str, Provenance]:
    """Each model's, by its name in the study. A single model has the name ""."""
    origin = report.provenance
    return (origin.models or {"": origin}) if origin else {}


def title_of(name: str) -> str:
    """A claim's or a metric's name, for a reader."""
    return name.replace("_", " ")


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _and_errors(claims: Tally) -> str:
    errors = claims.count("error")
    return f", and {errors} more could not be measured" if errors else ""


def _place(claim: ClaimResult) -> tuple[bool, ...]:
    """An edit's main effect leads. Its doses, its controls and its side effects follow."""
    deciding = claim.deciding_effects
    return (
        any(effect.alternative == "two-sided" for effect in deciding),
        any(effect.control for effect in claim.effects),
        bool(claim.heat_maps),
        not deciding,
        any((effect.treatment.dose or 0) < 0 for effect in deciding),
    )


def _is_against_controls(claim: ClaimResult) -> bool:
    """A claim that an edit does the same as its controls is not one of these."""
    is_of_no_lead = any(each.rule == judge_no_lead.__name__ for each in claim.conclusions)
    has_draws = any(effect.control for effect in claim.effects)
    return has_draws and not is_of_no_lead and claim.verdict != "error"


def _has_too_few_rows(claim: ClaimResult) -> bool:
    has_enough = [effect.has_enough_rows for effect in claim.deciding_effects or claim.effects]
    return claim.verdict == "inconclusive" and bool(has_enough) and not any(has_enough)
