"""A task whose outputs or scores come from another engine. See docs/steering-reference.md."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, PositiveFloat

from causalcheck.engine.data.copies import merge_copies
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.records import Number, read_records
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, Untestable
from causalcheck.engine.metrics.metric import Metric
from causalcheck.engine.stats.effect import UNBOUNDED
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.tasks.scored import ScoredSection
from causalcheck.engine.tasks.task import Defaults, Splits, Task


def _true_is_one(score: str) -> str:
    return {"true": "1", "false": "0"}.get(score.lower(), score)


class OutputRecord(BaseModel, allow_inf_nan=False):
    id: str
    strength: Number
    vector: str = ""
    """Empty for the vector under test. Any other is a control."""
    prompt: str = ""
    reference: str = ""
    document: str = ""
    output: str = ""


class ScoreRecord(OutputRecord):
    score: Annotated[Number, BeforeValidator(_true_is_one)]


class ResultsSection(ScoredSection):
    path: Path
    strength: PositiveFloat | None = None
    """The one to test. By default, the largest."""

    def default_metric(self) -> Metric:
        unit = Unit(self.unit or "on the score", self.bounds or UNBOUNDED)
        return Metric("score", unit, signature="as the table gives it")

    def tasks(self, name: str, defaults: Defaults) -> list[Task]:
        return [ResultsTask(name, self)]


class ResultsTask(Task):
    is_recorded = True

    def __init__(self, name: str, keys: ResultsSection) -> None:
        super().__init__(name, metric := keys.scoring, keys.expect)
        if metric.reads != "output":
            raise CausalcheckError(f"'tasks.{name}' has no model, so it cannot use {metric.name}")
        self._keys, self.function_file = keys, keys.function_file
        self.has_scores = metric.name == "score"

    def read(self) -> Splits:
        rows = list(self._arms["", 0].values())
        documents = merge_copies(
            (r.prompt or r.id for r in rows), (r.document or r.id for r in rows)
        )
        pairs = zip(rows, documents, strict=True)
        return [], [Example(r.id, d, r.prompt, r.prompt, r.reference) for r, d in pairs]

    def records(
        self, examples: Sequence[Example], factor: float, draw: int | None, draws: int
    ) -> list[OutputRecord]:
        """At that factor of the tested strength, of the vector or of one of `draws` controls."""
        path, vector = self._keys.path, ""
        tested = self._keys.strength or max(s for name, s in self._arms if not name)
        strength = factor * tested
        if draw:
            controls = sorted({name for name, _ in self._arms if name})
            if len(controls) != draws:
                raise Untestable(
                    f"{path.name} has {len(controls)} control vectors, and controls.draws is "
                    f"{draws}."
                )
            own = [s for name, s in self._arms if name == controls[draw - 1]]
            vector, strength = controls[draw - 1], own[0] if len(own) == 1 else strength
        if (factor and tested <= 0) or (
            arm := self._arms.get((vector, round(strength, 9)))
        ) is None:
            what = f"the strength {strength:g}" if tested > 0 else "a strength above 0"
            raise Untestable(f"{path.name} has no rows at {what}{f' for {vector}' * bool(vector)}.")
        return [arm[example.id] for example in examples]

    def data_hashes(self) -> dict[str, str]:
        arms = self._arms.values()
        return {self.name: digest([row.model_dump() for arm in arms for row in arm.values()])}

    @cached_property
    def _arms(self) -> dict[tuple[str, float], dict[str, OutputRecord]]:
        """By vector and strength, and then by id."""
        path, arms = self._keys.path, dict[tuple[str, float], dict[str, OutputRecord]]()
        kind = ScoreRecord if self.has_scores else OutputRecord
        for row, where in read_records(
            path, kind, "results", also=[] if self.has_scores else ["output"]
        ):
            arm = arms.setdefault((row.vector if row.strength else "", round(row.strength, 9)), {})
            if arm.setdefault(row.id, row) is not row and row.strength:
                raise CausalcheckError(
                    f"{where} gives '{row.id}' a second result at that strength. Remove one, or "
                    "give it an id of its own."
                )
            if (first := arm[row.id]).model_copy(update={"vector": row.vector}) != row:
                raise CausalcheckError(
                    f"{where} gives '{first.id}' another unedited result. Remove one."
                )
        if ("", 0) not in arms:
            raise CausalcheckError(
                f"{path} has no rows at the strength 0. Add the unedited model's."
            )
        for (vector, strength), arm in arms.items():
            if unpaired := sorted(arm.keys() ^ arms["", 0].keys()):
                raise CausalcheckError(
                    f"In {path}, '{unpaired[0]}' has a row at only one of the strengths 0 and "
                    f"{strength:g}{f' of {vector}' * bool(vector)}. Give every arm the same ids."
                )
        return arms
