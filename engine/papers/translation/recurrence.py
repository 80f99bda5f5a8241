"""Verdicts on what discovery found. They are counts, and have no p-value."""

from typing import get_args

from causalcheck.engine.features.choice import FeatureId, label_of
from causalcheck.engine.papers.translation.discovery import Discovery
from causalcheck.engine.papers.translation.paper import TranslationPaper
from causalcheck.engine.papers.translation.sections import PublishedCounts, StageTwo
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.stats.judgement import Judgement, Table
from causalcheck.engine.stats.units import counted


def judge_overlap(lab: Experiment) -> Judgement:
    """Judges the claim that some features pass both stages in every discovery setting."""
    paper = lab.paper(TranslationPaper)
    found, published = paper.discovery, paper.published()
    tables = _counts(found, paper.study.published), _recurrent(found, published)
    if len(found.candidates) < 2:
        return Judgement(
            "inconclusive",
            "A feature can recur only across two or more discovery settings.",
            tables=tables,
        )
    recurrent = set(found.recurrent())
    literal, final = (set(found.recurrent(stage)) for stage in get_args(StageTwo))
    reason = (
        f"Discovery finds {counted(len(recurrent), 'features')} to be often active (stage 1) "
        f"and consistent in effect (stage 2) in all {len(found.candidates)} settings. Stage 2 "
        f"keeps {len(literal)} when it is measured at the edited layer, as published, and "
        f"{len(final)} when it is measured at the final layer, with {len(literal & final)} in both."
    )
    if published:
        reason += f" It finds {len(recurrent & {*published})} of the paper's {len(published)}."
    return Judgement("supported" if recurrent else "refuted", reason, tables=tables)


def judge_rediscovery(lab: Experiment) -> Judgement:
    """Judges the claim that the study's feature is among those."""
    paper = lab.paper(TranslationPaper)
    found, own = paper.discovery, paper.own_id
    if own is None:
        reason = "Discovery searches SAEs, and the study's feature belongs to none of them."
        return Judgement("inconclusive", reason)
    if lacking := [name for name in found.candidates if own not in found.consistent(name)]:
        stages = (f"{name} (stage {2 if _screened(found, name, own) else 1})" for name in lacking)
        return Judgement(
            "refuted", f"Discovery drops the feature {label_of(own)} in {', '.join(stages)}."
        )
    return Judgement(
        "supported", f"The feature {label_of(own)} passes both stages in every setting."
    )


def _screened(found: Discovery, setting: str, feature: FeatureId) -> list[str]:
    """Its two stage 2 figures, or nothing if it failed stage 1."""
    for candidate in found.candidates[setting]:
        if candidate.id == feature:
            component = candidate.first_component
            return [
                f"{candidate.fires:.0%}",
                "untested" if component is None else f"{component:.0%}",
            ]
    return []


def _counts(found: Discovery, paper: PublishedCounts | None) -> Table:
    screened = {name: {c.id for c in each} for name, each in found.candidates.items()}
    screened["intersection"] = set.intersection(*screened.values())
    columns = ["setting", "stage 1", "stage 2 as published", "at the final layer", "both"]
    rows = []
    for name, stage_one in screened.items():
        literal, final = (
            set(found.recurrent(s) if name == "intersection" else found.consistent(name, s))
            for s in get_args(StageTwo)
        )
        row = [name, *(str(len(each)) for each in (stage_one, literal, final, literal & final))]
        if paper and paper.discovered:
            count = len(literal if found.rule.stage_two == "published" else final)
            row += _against(count, paper.discovered.get(name), paper.tolerance)
        rows.append(row)
    return Table(
        "Features that each stage of discovery keeps",
        [*columns, "published", "measured is"][: len(rows[0])],
        rows,
    )


def _against(count: int, published: int | None, tolerance: float) -> list[str]:
    if published is None:
        return ["", ""]
    if abs(count - published) <= tolerance * published:
        return [str(published), "consistent"]
    return [str(published), "smaller" if count < published else "larger"]


def _recurrent(found: Discovery, published: list[FeatureId]) -> Table:
    sets = {
        "stage 2 as published": set(found.recurrent("published")),
        "at the final layer": set(found.recurrent("final_layer")),
    } | ({"in the paper": set(published)} if published else {})
    rows = [
        [
            label_of(feature),
            *("yes" if feature in members else "no" for members in sets.values()),
            *(
                " / ".join(_screened(found, s, feature)) or "fails stage 1"
                for s in found.candidates
            ),
        ]
        for feature in sorted(set.union(*sets.values()))
    ]
    title = (
        "Recurrent features, as (layer, index). Under each setting: the share of prompts on whose "
        "last token it fires / the share of its effect on the final layer that lies along one "
        "direction"
    )
    return Table(title, ["feature", *sets, *found.candidates], rows)
