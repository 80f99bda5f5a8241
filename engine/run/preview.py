"""--claims-plan: the downloads, the memory and the time first, and then what they are spent on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tabulate import tabulate

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import Download, total
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.progress import duration
from causalcheck.engine.run.counting import SettingCount
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.forecast import Forecast, Memory, forecast
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.run.plan import Plan
from causalcheck.engine.run.preflight import lacking_room
from causalcheck.engine.run.work import downloads
from causalcheck.engine.sizes import Size, gigabytes
from causalcheck.engine.study.sections import Feature
from causalcheck.engine.text import wrapped

RESULTS = (
    "A result is an output or a score of one prompt, unedited or under one edit. Features that "
    "are not found yet are counted at their expected number."
)


def preview(experiment: Experiment, plan: Plan, pending: Plan) -> str:
    """`pending` is the plan of the claims that have not run to their end on this store."""
    parts = experiment.parts(plan)
    needed = dict.fromkeys(each for part in parts for each in downloads(*part))
    absent = {each: _size(each) for each in needed if not each.is_downloaded()}
    answer, details = [*_downloads(absent)], [*_listed(absent)]
    if not experiment.study.runs_a_model:
        return wrapped("\n".join([*answer, "No model is run: the results are read.", *details]))
    forecasts = []
    for part, own in parts:
        keys = part.study.model
        try:
            model = ModelDownload(keys.name, keys.revision).dimensions()
        except CausalcheckError as error:
            answer.append(f"The time and the memory cannot be worked out. {error}")
            continue
        outlook = Outlook(part, own, pending, model)
        forecasts.append(found := forecast(outlook))
        details += ["", *_work(outlook, found)]
    if len(forecasts) == len(parts):
        answer += [_memory(forecasts), _time(forecasts, bool(absent))]
    details += ["", *[RESULTS] * any(each.counts for each in forecasts)]
    store = f"Results are stored in {experiment.store.folder}."
    return wrapped("\n".join([*answer, *details, store]))


def _size(download: Download) -> Size | None:
    with suppress(CausalcheckError):  # a run says what is wrong with it
        return download.size() or download.ask()
    return None


def _downloads(absent: Mapping[Download, Size | None]) -> Iterator[str]:
    known = total(filter(None, absent.values()))
    if not absent:
        yield "There is nothing to download."
    elif all(absent.values()):
        yield f"The run must first download {known}."
    elif any(absent.values()):
        yield f"The run must first download {known}, and more files whose size is not known."
    else:
        yield "The run must first download files whose size is not known."
    yield from lacking_room(absent)


def _listed(absent: Mapping[Download, Size | None]) -> Iterator[str]:
    families: dict[str, list[Download]] = {}
    for download in absent:
        families.setdefault(download.family, []).append(download)
    yield from ["", "To download:"] * bool(absent)
    for family, members in families.items():
        name = members[0].label if len(members) == 1 else f"{family} ({len(members)} parts)"
        yield f"  {name}: {total(absent[each] for each in members) or 'size not known'}"


def _memory(forecasts: Sequence[Forecast]) -> str:
    """One model is in memory at a time."""
    kinds = zip(*(each.memory for each in forecasts), strict=True)
    peaks: list[Memory] = [max(kind, key=lambda each: each.needed) for kind in kinds]
    needs = " and ".join(
        f"about {gigabytes(each.needed)} of {each.of} (this machine has {gigabytes(each.present)})"
        for each in peaks
    )
    remedy = " That is too little: lower model.cache_gb, or set model.dtype to bfloat16."
    return f"It needs {needs}." + remedy * any(each.needed > each.present for each in peaks)


def _time(forecasts: Sequence[Forecast], must_download: bool) -> str:
    hardware = forecasts[0].hardware
    return (
        f"It should take {duration(sum(each.seconds for each in forecasts))}"
        f"{' after the downloads' * must_download}. That is a rough estimate for one process, from "
        f"the speed of this device ({hardware.kind}) in {hardware.dtype_name}."
    )


def _work(outlook: Outlook, found: Forecast) -> Iterator[str]:
    experiment, study = outlook.experiment, outlook.experiment.study
    yield f"The work on {study.model.name}:"
    if outlook.has_feature:
        yield f"  The feature ({experiment.feature.name}): ready"
    elif experiment.needs_feature(outlook.plan) and study.feature:
        yield f"  The feature: {_feature_work(study.feature)}"
    for chore, seconds in found.chores:
        time = "a few seconds" if seconds < 7 else duration(seconds)
        yield f"  {chore.what}: {'stored' if chore.is_stored else time}"
    if found.counts:
        headers = "setting", "prompts", "results stored", "results to run"
        aligned = "left", *["right"] * 3
        rows = list(map(_row, found.counts))
        yield from ["", tabulate(rows, headers, disable_numparse=True, colalign=aligned)]


def _row(counted: SettingCount) -> list[str]:
    counts = counted.prompts, counted.stored, counted.missing
    shown = ["not known"] * 3 if counted.prompts is None else [f"{count:,}" for count in counts]
    return [counted.setting, *shown]


def _feature_work(named: Feature) -> str:
    if named.is_in_dictionaries:
        return f"number {named.index}, to be read from the SAE of layer {named.layer}"
    if named.pairs:
        return f"to be computed from {named.pairs.name}"
    if named.positive and named.negative:
        return f"to be computed from {named.positive.name} and {named.negative.name}"
    return f"to be read from {named.vectors or named.sae or named.neuronpedia}"
