"""The prompts and edits that claims about entities compare."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from causalcheck.engine import Condition, equal_sized

if TYPE_CHECKING:
    from causalcheck.engine import By, Case, FeatureSet, Outcome, Probe
    from causalcheck.fixtures import EntityTrial

    Target = Callable[[Case], FeatureSet]


known = Condition("known", lambda case: case.known.probe())
unknown = Condition("unknown", lambda case: case.unknown.probe())


def steered(dose: float, by: By = "span") -> Condition:
    """The unknown prompt, with the known entity's own features set to `dose` times their value."""
    return Condition(
        f"×{dose:g} by {by}",
        lambda case: case.unknown.probe(case.carried(case.known, by).scaled(dose)),
        dose,
        curve=f"by {by}",
    )


def steered_by_rival(dose: float) -> Condition:
    def probe(case: Case) -> Probe:
        assert case.rival is not None
        return case.unknown.probe(case.carried(case.rival, "span").scaled(dose))

    return Condition(f"another entity's ×{dose:g}", probe, dose)


def steered_at_random(dose: float, draw: int) -> Condition:
    """An edit as large as `steered`, of other features. Only the next token is read."""

    def probe(case: Case) -> Probe:
        features = case.scrambled(case.carried(case.known, "span"), draw)
        return case.unknown.answering(()).probe(features.scaled(dose))

    return Condition("random edits", probe)


def injected(dose: float, by: By, at_last: bool = False) -> Condition:
    """The known prompt, with the same entity's own features from the first language."""

    def probe(case: Case) -> Probe:
        assert case.first is not None
        own = case.first.own(by).scaled(dose)
        moved = case.known.take(own, case.first.known, by)
        return case.known.probe(own.piled(len(case.known.tokens) - 1) if at_last else moved)

    return Condition(f"injected by {by}{' at the last token' if at_last else ''}", probe)


def believing(condition: Condition) -> Condition:
    """The condition, scored on the wrong answer that the model prefers."""
    return Condition(
        condition.name, lambda case: replace(condition(case), answer=case.belief or ())
    )


def ablated(name: str, target: Target, whole: bool = False) -> Condition:
    """The known prompt without the target features, cut to the disjoint draws' size or `whole`."""

    def probe(case: Case) -> Probe:
        return case.known.probe((target(case) if whole else _cut(case, target)[0]).scaled(0))

    return Condition(f"{name} ablated", probe)


def disjoint(target: Target) -> Callable[[int], Condition]:
    def probe(case: Case, draw: int) -> Probe:
        cut, pool = _cut(case, target)
        return case.known.probe(pool.sample(len(cut), case.random("disjoint", draw)).scaled(0))

    return lambda draw: Condition("disjoint draws", lambda case: probe(case, draw))


def overlapping(target: Target) -> Callable[[int], Condition]:
    """As published: drawn from all the active features, the target's among them."""

    def probe(case: Case, draw: int) -> Probe:
        drawn = case.known.active.sample(len(target(case)), case.random("overlapping", draw))
        return case.known.probe(drawn.scaled(0))

    return lambda draw: Condition("overlapping draws", lambda case: probe(case, draw))


def top_of_its_own(attributions: Mapping[str, FeatureSet], count: int) -> Condition:
    """The known prompt without the own features that add most to its answer."""

    def probe(case: Case) -> Probe:
        own = attributions[case.pair.id] & case.own("span")
        return case.known.probe(own.top(count).scaled(0))

    return Condition(f"top {count} features ablated", probe)


def top_of_a_draw(attributions: Mapping[str, FeatureSet], count: int, draw: int) -> Condition:
    """The same picking, from as many random features as the entity owns.

    The top of any set does much to the prompt that picked it, so a plain draw would always lose.
    """

    def probe(case: Case) -> Probe:
        drawn = attributions[case.pair.id].sample(len(case.own("span")), case.random("top", draw))
        return case.known.probe(drawn.top(count).scaled(0))

    return Condition("draws picked alike", probe)


def curve(
    trial: EntityTrial, cases: list[Case], by: By = "span", language: str | None = None
) -> dict[float, list[Outcome]]:
    """By dose, each case's outcome; at 0, the unedited unknown prompt's."""
    conditions = [unknown, *(steered(dose, by) for dose in trial.rules.doses)]
    outcomes = trial.outcomes(conditions, cases, language)
    return dict(zip([0.0, *trial.rules.doses], outcomes, strict=True))


def _cut(case: Case, target: Target) -> tuple[FeatureSet, FeatureSet]:
    return equal_sized(target(case), case.known.active, case.random("cut"))
