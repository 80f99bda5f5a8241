"""Checking a report: from its study to its plan, and from its examples to its verdicts and page."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.origin import short_name
from causalcheck.engine.lab.study import Study
from causalcheck.engine.redaction import redacted
from causalcheck.engine.study.published import PublishedEffects
from causalcheck.engine.study.sections import Statistics
from causalcheck.reports import conformity
from causalcheck.reports.evidence import Examples
from causalcheck.reports.html import release_of, render_html
from causalcheck.reports.merge import design_of
from causalcheck.reports.plan import RunPlan
from causalcheck.reports.recompute import Recomputer
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.verification import Verification, differences

MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def verify(report: Report, examples: Examples, own_study: Study | None = None) -> Verification:
    """`own_study` is the auditor's copy, to which the report's study and rows are held as well."""
    result = Verification()
    if report.has_earlier_rules:
        _check_estimates(report, examples, result)
        return result
    study, plan = study_of(report), report.plan
    if plan is None:
        return Verification(["The report has no plan."])
    recomputer = Recomputer(report, study.statistics, examples, result)
    table = own_study.published.effects if own_study and own_study.published else None
    paper = PublishedEffects(table) if own_study else None

    def of_a_claim(claim: ClaimResult) -> Iterator[str]:
        yield from _of_the_plan(claim, report, plan, study, recomputer, paper)
        yield from recomputer.check(claim)

    _collect(result, "", lambda: conformity.of_the_run(report, plan, study))
    for claim in (claim for claim in report.claims if claim.id in plan.claims):
        _collect(result, f"{claim.id}: ", partial(of_a_claim, claim))
    for origin in (
        (report.provenance.models.values() or [report.provenance]) if report.provenance else ()
    ):
        if origin.search:
            result.take_as_stated(
                "the search, and the layer and strength that it picks", origin.model
            )
    designs = from_above("designs")
    _collect(result, "", lambda: conformity.of_the_designs(report, plan, study, designs, result))
    if own_study:
        result.mismatches += _of_the_study(study, own_study)
    if own_study and not result.mismatches:
        from_above("rows")(report, own_study, examples, result)
    return result


def fault_of(page: Path, report: Report, examples: Examples) -> str | None:
    """For the page of a report that has passed. A forger can name any release, so none passes."""
    expected, found = render_html(report, examples), page.read_bytes().decode(errors="replace")
    if found.replace("\r\n", "\n") == expected.replace("\r\n", "\n"):
        return None
    fault = "is not the page that this release makes of the report"
    if (release := release_of(found)) != version("causalcheck"):
        writer = f"causalcheck {release}" if release else "an earlier release"
        fault = f"seems to have been written by {writer}, whose pages this release cannot check"
    return (
        f"The report's effects and verdicts follow from its evidence, but {page} {fault}. "
        "Run `causalcheck render` to write the page anew, and verify again."
    )


def study_of(report: Report) -> Study:
    try:
        return Study.model_validate(report.study)
    except ValidationError as error:
        raise CausalcheckError(
            f"The report's study is not valid ({first_problem(error)})."
        ) from None


def from_above(name: str) -> Any:
    """A check that needs the claims or the model. Those parts import this one, and register it."""
    [found] = entry_points(group="causalcheck.verify", name=name)
    return found.load()


def _check_estimates(report: Report, examples: Examples, result: Verification) -> None:
    if report.plan or any(effect.odds for effect in report.effects):
        result.mismatches.append("The report says that it has schema 1, and has later fields.")
    recomputer = Recomputer(report, Statistics(), examples, result)
    for claim in report.claims:
        _collect(result, f"{claim.id}: ", partial(recomputer.check_estimates, claim))


def _collect(result: Verification, prefix: str, check: Callable[[], Iterator[str]]) -> None:
    try:
        for problem in check():
            result.mismatches.append(prefix + problem)
    except CausalcheckError as error:
        result.mismatches.append(f"{prefix}{error}")
    except MALFORMED as error:
        result.mismatches.append(f"{prefix}its conclusions do not fit its effects ({error!r})")


def _of_the_plan(
    claim: ClaimResult,
    report: Report,
    plan: RunPlan,
    study: Study,
    recomputer: Recomputer,
    paper: PublishedEffects | None,
) -> Iterator[str]:
    planned, origin = plan.claims[claim.id], report.provenance
    yield from conformity.of_a_claim(claim, planned, study)
    picks = max(1, len(origin.feature.candidates)) if origin and origin.feature else 1
    for effect, each in zip(claim.effects, planned.effects, strict=False):
        problems = list(
            conformity.of_an_effect(effect, each, recomputer.arms(effect), study, picks)
        )
        problems += conformity.of_the_paper(each, paper) if paper else ()
        if each.measure and study.task_of[each.setting].function_file:
            code = origin.metrics.get(study.users_of_the_function(each.setting)) if origin else None
            said = {"metric_signature": effect.metric_signature}
            problems += differences(said, {"metric_signature": code}, "the provenance")
        yield from (f"{effect.name} ({effect.setting}, {effect.metric}): {p}" for p in problems)


def _of_the_study(study: Study, own: Study) -> Iterator[str]:
    said, found = (
        design_of(redacted(each.model_dump(mode="json")))
        | {"name": None, "model.name": short_name(each.model.name)}
        for each in (study, own)
    )
    return (f"The study's {each}" for each in differences(said, found, "your copy"))
