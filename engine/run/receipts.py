"""A note in the store that a claim has run to its end.

A scan, a search or a claim about entities learns what to run as it goes, so a plan cannot look its
results up. Only the plan reads these notes, and no result depends on one.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from causalcheck.engine.digest import digest
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.plan import Plan

JUDGING_ALONE: dict[str, Any] = {
    "name": True,
    "notes": True,
    "statistics": True,
    "claims": {"declared", "required"},
}


class Receipts:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._inputs = experiment, cache(_inputs)

    def add(self, claim: str, plan: Plan) -> None:
        for part, _ in self._experiment.parts(plan) if self._experiment.study.runs_a_model else ():
            part.executor.store.once(digest("finished", claim, self._inputs(part)), bytes)

    def has(self, claim: str, plan: Plan) -> bool:
        return self._experiment.study.runs_a_model and all(
            ModelDownload(part.study.model.name, part.study.model.revision).is_downloaded()
            and not part.store.lacking([digest("finished", claim, self._inputs(part))])
            for part, _ in self._experiment.parts(plan)
        )


def _inputs(experiment: Experiment) -> str:
    keys = experiment.study.model_dump(exclude=JUDGING_ALONE)
    files = [experiment.store.file_digest(file) for file in _files(keys)]
    as_json = experiment.study.model_dump(mode="json", exclude=JUDGING_ALONE)
    return digest(experiment.executor.identity, as_json, files)


def _files(value: object) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files(each)
    elif isinstance(value, Path) and value.is_file():
        yield value
