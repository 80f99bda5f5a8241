"""A plan's cost on this device, found without running the model or downloading any weights."""

from dataclasses import dataclass

import psutil
import torch

from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.run import cost
from causalcheck.engine.run.cost import Chore, Effort
from causalcheck.engine.run.counting import SettingCount, count_results
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.run.plan import Sample
from causalcheck.engine.run.speed import Speed
from causalcheck.engine.sizes import GB


@dataclass(frozen=True)
class Memory:
    of: str
    needed: float
    present: float


@dataclass(frozen=True)
class Forecast:
    """For one model."""

    hardware: Hardware
    counts: list[SettingCount]
    chores: list[tuple[Chore, float]]
    """Each with its seconds."""
    start_seconds: float
    memory: list[Memory]

    @property
    def seconds(self) -> float:
        return self.start_seconds + sum(seconds for _, seconds in self.chores)


def forecast(outlook: Outlook) -> Forecast:
    experiment, model, keys = outlook.experiment, outlook.model, outlook.experiment.study.model
    hardware, counted = Hardware.choose(keys.device, keys.dtype), count_results(outlook)
    chores = [chore for paper in experiment.papers for chore in paper.chores(outlook)]
    if counted:
        missing = sum(each.missing for each in counted)
        what = "The settings below" + f" ({missing:,} results to run)" * bool(missing)
        chores.append(Chore(what, sum((each.effort for each in counted), Effort()), not missing))
    to_do = [chore for chore in chores if not chore.is_stored]

    weights = model.weights * hardware.dtype.itemsize * bool(to_do)
    token_bytes = model.cached_values * hardware.dtype.itemsize
    scorers = _scorers_bytes(outlook)
    host = cost.BASE_BYTES + max((chore.held_bytes for chore in to_do), default=0)
    host_has = psutil.virtual_memory().total
    cache = (keys.cache_gb or 0) * GB
    if hardware.is_gpu:
        has = torch.cuda.get_device_properties(hardware.device).total_memory
        least = cost.FEWEST_ROWS * _longest_row(outlook) * token_bytes
        cache = cache or max(least, hardware.cache_bytes(weights) * (1 - (weights + scorers) / has))
        memory = [
            Memory("GPU memory", cost.BASE_BYTES + weights + scorers + least, has),
            Memory("main memory", host, host_has),
        ]
    else:
        cache = cache or hardware.cache_bytes(weights)
        used = min(cache, max((chore.effort.cached for chore in to_do), default=0) * token_bytes)
        memory = [Memory("memory", host + weights + scorers + used, host_has)]

    def seconds(chore: Chore) -> float:
        if chore.is_stored:
            return 0
        return cost.seconds(chore.effort, model, Speed.of(hardware), cache / token_bytes)

    start = cost.START_SECONDS + (weights + scorers) / cost.LOADED_A_SECOND
    return Forecast(hardware, counted, [(each, seconds(each)) for each in chores], start, memory)


def _scorers_bytes(outlook: Outlook) -> int:
    experiment = outlook.experiment
    used = {
        download
        for step in outlook.plan.steps
        for measure in step.measures
        for metric in [experiment.tasks[step.sample.setting].metric(measure)]
        for download in metric.downloads(experiment.resources)
    }
    return sum(size.bytes for download in used if (size := download.size()))


def _longest_row(outlook: Outlook) -> float:
    """Among the claimed settings, which take nearly all of the time."""
    study = outlook.experiment.study
    claimed = (name for name in outlook.plan.settings if name in study.claimed)
    prompt = max((outlook.prompt_tokens(Sample(name)) for name in claimed), default=0)
    return prompt + study.decoding.max_new_tokens
