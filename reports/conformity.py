"""Holding a report's results to its plan, and its plan to its study."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

from causalcheck.engine.lab.study import Study
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.model.edits import name_of_edit, name_of_edits
from causalcheck.engine.run.plan import MATCHED
from causalcheck.engine.stats.effect import UNBOUNDED
from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.series import Series
from causalcheck.engine.study.published import PublishedEffects
from causalcheck.reports.merge import flattened
from causalcheck.reports.plan import PlannedClaim, PlannedEffect, RunPlan
from causalcheck.reports.schema import ClaimResult, NotRun, Report
from causalcheck.reports.verification import Verification, differences

Designs = Callable[[Report, Study], Iterable[tuple[str, PlannedClaim, bool]]]
"""Gives each bundled claim of a study its id, its plan, and whether all of that is known."""

PLAN, STUDY = "the plan", "the study"


def of_the_run(report: Report, plan: RunPlan, study: Study) -> Iterator[str]:
    """The set of claims, the level and the seeds."""
    for problem in differences(vars(plan), vars(RunPlan.of(study)), STUDY, ["level", "seeds"]):
        yield f"In the plan, {problem}"
    entries: list[ClaimResult | NotRun] = [*report.claims, *report.not_run]
    listed = Counter(claim.id for claim in entries)
    for id_ in sorted(listed.keys() | plan.claims.keys()):
        if listed[id_] != (times := int(id_ in plan.claims)):
            yield f"{id_}: the report lists it {listed[id_]} times, and the plan {times}"
    for each in (claim for claim in entries if claim.id in plan.claims):
        planned = plan.claims[each.id]
        for problem in differences(vars(each), vars(planned), PLAN, ["claim", "setting"]):
            yield f"{each.id}: {problem}"
        if planned.claim not in study.claims.declared:
            yield f"{each.id}: the study does not declare '{planned.claim}'"
    for waiting in report.not_run:
        if waiting.id in plan.claims and plan.claims[waiting.id].conclusions:
            yield f"{waiting.id}: the plan says that it was judged, and the report that it was not"
    if any(claim.selected for claim in report.not_run) and not report.partial:
        yield "selected claims have no verdict, and the report does not say that it is partial"


def of_the_designs(
    report: Report, plan: RunPlan, study: Study, designs: Designs, result: Verification
) -> Iterator[str]:
    """Each bundled claim is in the plan, with the conditions and rules that its own code has."""
    bundled = set()
    for id_, design, is_known in designs(report, study):
        bundled.add(id_)
        if (planned := plan.claims.get(id_)) is None:
            yield f"{id_}: the study makes this claim, and the report leaves it out"
        elif planned.is_bundled:
            only = [] if is_known else ["claim", "setting", "hypothesis"]
            for problem in differences(_fields(planned), _fields(design), STUDY, only):
                yield f"{id_}: in the plan, {problem}"
    for claim in report.claims:
        planned = plan.claims.get(claim.id)
        if claim.heat_maps:
            result.take_as_stated("a scan, and the sites that it picks", claim.id)
        if claim.drawings:
            result.take_as_stated("the drawing of an attribution graph", claim.id)
        if planned and planned.is_bundled and claim.id not in bundled:
            yield f"{claim.id}: the study makes no such bundled claim"
        elif planned and not planned.is_bundled and claim.verdict != "error":
            result.take_as_stated("the design of a claim that is not bundled", claim.id)


def of_a_claim(claim: ClaimResult, planned: PlannedClaim, study: Study) -> Iterator[str]:
    yield from differences(vars(claim), vars(planned), PLAN, ["hypothesis", "conclusions"])
    if len(claim.effects) != len(planned.effects):
        yield f"it has {len(claim.effects)} effects, and the plan {len(planned.effects)}"
    note, required = (
        study.notes.get(claim.setting or claim.claim),
        study.claims.requires(claim.claim),
    )
    yield from differences(
        vars(claim), {"note": note, "required": required}, STUDY, ["note", "required"]
    )
    for level in _levels([each.arguments for each in claim.conclusions]):
        if level > study.statistics.level:
            yield f"a conclusion has the level {level}, and the study {study.statistics.level}"


def of_an_effect(
    effect: Finding, planned: PlannedEffect, arms: list[Series], study: Study, picks: int
) -> Iterator[str]:
    """`arms` are its series, and `picks` the candidates from which the feature was picked."""
    paper, expected = planned.published, vars(planned) | {"smallest_effect": planned.deciding_size}
    if planned.measure and planned.bounds == UNBOUNDED and not _metric(planned, study).is_stored:
        expected["bounds"] = (0, 1) if effect.bounds == (0, 1) else UNBOUNDED  # True and False
    alike = ["name", "setting", "metric", "unit", "bounds", "smallest_effect", "alternative"]
    yield from differences(
        vars(effect), expected, PLAN, [*alike, "decides", "judged_by", "treatment"]
    )
    if effect.published:
        printed = ["table", "change", "baseline", "significant"]
        yield from differences(vars(effect.published), dict(paper or {}), PLAN, printed)

    names = [[series.setting, series.metric, series.arm] for series in arms]
    wanted = [[planned.setting, planned.metric, arm.name] for arm in planned.arms]
    if names != wanted or list(effect.evidence.draws if effect.evidence else ()) != list(
        planned.draws
    ):
        yield "its evidence is not that of the conditions and draws in the plan"
    if len({series.rows.sha256 for series in arms}) > 1:
        yield "its arms are not on the same rows"
    for arm in (arm for arm in planned.arms if arm.edits is not None):
        parts = (name_of_edit(e.kind, e.feature, e.layer, e.value, e.at) for e in arm.edits or ())
        if name_of_edits(parts) != arm.name:
            yield f"in the plan, the edits of {arm.name} are not those that it names"
    yield from _of_the_metric(planned, study)
    if effect.control or planned.draws:
        yield from _of_the_draws(effect, planned, study, picks if planned.measure else 1)


def of_the_paper(planned: PlannedEffect, table: PublishedEffects) -> Iterator[str]:
    """Against the table of published effects that the auditor's study names."""
    edits, found = planned.treated.edits or [], None
    if len(edits) == 1 and edits[0].kind == "Scale" and edits[0].index is not None:
        id_ = edits[0].layer, edits[0].index
        found = table.find(id_, planned.setting, edits[0].value, planned.metric)
    yield from differences({"published": planned.published}, {"published": found}, STUDY)


def _metric(planned: PlannedEffect, study: Study) -> Metric:
    if planned.measure:
        return study.task_of[planned.setting].metric(planned.measure)
    return study.readings[planned.metric]


def _of_the_metric(planned: PlannedEffect, study: Study) -> Iterator[str]:
    metric = _metric(planned, study)
    found: dict[str, Any] = {
        "metric": metric.name,
        "smallest_effect": metric.smallest_effect,
        "unit": metric.unit.name,
    }
    found |= {"bounds": metric.unit.bounds} if planned.measure else {}  # or its claim gives them
    yield from (f"in the plan, {each}" for each in differences(vars(planned), found, STUDY, found))
    if planned.published and not (study.published and study.published.effects):
        yield "the plan has a published value for it, and the study has none"


def _of_the_draws(
    effect: Finding, planned: PlannedEffect, study: Study, picks: int
) -> Iterator[str]:
    picked_from = effect.control.picked_from if effect.control else 0
    if picked_from != picks and (picked_from != 1 or effect.verdict == "supported"):
        yield f"its rank allows for {picked_from} candidates, and there were {picks}"
    count = len({arm.name for arm in planned.draws.values()})
    most = picked_from * study.controls.draws
    # A small SAE may lack the further matched features, which makes the rank's p no smaller.
    groups = {edit.group for arm in planned.draws.values() for edit in arm.edits or ()}
    fewest = study.controls.draws if groups == {MATCHED} else most
    if not fewest <= count == len(planned.draws) <= most:
        yield f"it has {count} distinct draws, and the study asks for {most}"


def _levels(arguments: Any) -> Iterator[float]:
    if isinstance(arguments, dict):
        if isinstance(arguments.get("level"), float):
            yield arguments["level"]
        arguments = list(arguments.values())
    for each in arguments if isinstance(arguments, list) else ():
        yield from _levels(each)


def _fields(part: PlannedClaim) -> dict[str, Any]:
    """Flat, so that a difference is named by its place."""
    found = asdict(part)
    for name in ("effects", "conclusions"):
        found[f"the number of {name}"] = len(found[name])
        found[name] = {str(number): each for number, each in enumerate(found[name], start=1)}
    return dict(flattened(found))
