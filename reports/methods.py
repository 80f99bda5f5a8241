"""A paragraph for a paper's methods, made from the study and the provenance."""

from collections.abc import Iterator

from causalcheck.reports.figures import rows_of
from causalcheck.reports.overview import Overview, counted, grouped, listed, origins
from causalcheck.reports.schema import Report
from causalcheck.reports.terms import metric_title


def methods(report: Report) -> str:
    overview = Overview(report)
    if not overview.claims.measured:
        return "Nothing was measured."
    sentences = [*_setup(overview)]
    if report.effects:
        sentences += [*_measurement(report), *_inference(overview)]
    if paper := overview.replication:
        sentences += [f"Published values are from {paper.source}.", paper.caveat]
    if errors := overview.claims.count("error"):
        sentences.append(f"{counted(errors, 'claim')} could not be measured.")
    return " ".join(filter(None, [*sentences, *overview.caveats]))


def _setup(overview: Overview) -> Iterator[str]:
    report, found = overview.report, origins(overview.report).values()
    models = [
        f"{each.model} ({', '.join(filter(None, [_revision(each.model_revision), each.dtype]))})"
        for each in found
    ]
    about = f" about {listed(overview.subjects)}" if overview.subjects else ""
    claims = counted(overview.claims.measured, "claim")
    yield f"We tested {claims}{about} on {listed(models or overview.models)}."
    if origin := report.provenance:
        names = {"causalcheck": "causalcheck", "torch": "PyTorch", "transformers": "Transformers"}
        used = (f"{names[name]} {v}" for name, v in origin.versions.items() if name in names)
        yield f"The run used {listed(used)} (device: {origin.device})."
    for each in (each for each in found if each.feature):
        assert each.feature is not None
        yield f"The {'vector' if each.search else 'feature'} was obtained as follows."
        yield each.feature.rule
    if any(each.feature and not each.search for each in found):
        edits = report.study["edits"]
        yield (
            f"Amplifying multiplies the feature's activation by {edits['amplify']:g} and ablating "
            f"by {edits['ablate']:g} (position: {edits['at'].replace('_', ' ')})."
        )


def _measurement(report: Report) -> Iterator[str]:
    effects = report.effects
    metrics = listed(dict.fromkeys(metric_title(effect.metric) for effect in effects))
    settings = counted(len({effect.setting for effect in effects}), "setting")
    yield (
        f"Each effect is a change in a metric ({metrics}) between two runs on the same prompts, "
        f"and rests on {rows_of(effects)} from one of {settings}."
    )
    if any(effect.baseline_outputs for effect in effects):
        keys = report.study["decoding"]
        how = "Decoding was greedy"
        if temperature := keys.get("temperature"):
            how = (
                f"We drew {counted(keys['samples'], 'sample')} for each prompt at temperature "
                f"{temperature:g} (top-p {keys['top_p']:g}, seed {keys['seed']})"
            )
        penalty = keys.get("repetition_penalty", 1)
        how += f", with a repetition penalty of {penalty:g}" * (penalty != 1)
        yield f"{how}, for at most {counted(keys['max_new_tokens'], 'new token')}."


def _inference(overview: Overview) -> Iterator[str]:
    report, rules = overview.report, overview.report.study["statistics"]
    if report.has_earlier_rules:
        return
    yield (
        f"Intervals and p-values come from a studentized paired bootstrap ({rules['resamples']:,} "
        f"resamples, seed {rules['seed']}) that resamples related prompts together."
    )
    sizes = []
    for (metric, unit), alike in grouped(report.effects, lambda e: (e.metric, e.unit)).items():
        least, most = (end(effect.smallest_effect for effect in alike) for end in (min, max))
        size = f"{least:g} to " * (least < most) + f"{most:g} {unit}".rstrip()
        sizes.append(f"{size} for {metric_title(metric)}")
    yield (
        f"At a level of {rules['level']:g}, a claimed change is refuted if the smallest effect of "
        f"interest ({'; '.join(sizes)}) is ruled out, and otherwise supported if it is significant "
        "in the claimed direction. A claim of no change, or of a share of the unedited score, is "
        "supported if the confidence bounds lie within its range. Any other result is inconclusive."
    )
    if ranked := [effect for effect in report.effects if effect.control]:
        kinds = listed(dict.fromkeys(effect.treatment.against or "controls" for effect in ranked))
        fewest = min(len(effect.control.draw_changes) for effect in ranked if effect.control)
        yield (
            f"Against controls ({kinds}; at least {fewest} draws each), the p-value is the largest "
            "of those of the edit's rank, its lead over the mean draw and its own change."
        )
    yield "Each claim is corrected for its own tests."
    if (kept := overview.supported_after_holm) is not None:
        supported = counted(overview.claims.count("supported"), "supported claim")
        yield f"Holm's correction across claims keeps {kept} of the {supported}."


def _revision(commit: str | None) -> str | None:
    return commit and f"revision {commit[:10]}"
