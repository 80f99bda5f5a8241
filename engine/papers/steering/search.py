"""Searching layers and strengths, on discovery rows alone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product

import numpy as np
from torch import Tensor

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import Choice
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.random import like_states
from causalcheck.engine.features.vectors import read_vector
from causalcheck.engine.model.checkpoint import depth_of
from causalcheck.engine.model.edits import Steer, describe
from causalcheck.engine.papers.steering.picking import pick_cells
from causalcheck.engine.papers.steering.sections import SearchRule
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.groups import COVARIANCE_PROMPTS
from causalcheck.engine.run.matching import edited_states
from causalcheck.engine.run.plan import Sample
from causalcheck.engine.stats.bootstrap import Array
from causalcheck.engine.stats.judgement import HeatMap

Vectors = Mapping[int, Tensor]
"""One vector, at each layer."""


class Search:
    def __init__(self, experiment: Experiment, rule: SearchRule) -> None:
        self._lab, self._rule, study = experiment, rule, experiment.study
        self._task = experiment.tasks[study.claimed[0]]
        self._fluency = next((t for t in experiment.tasks.values() if t.key == rule.fluency), None)
        self._steers: dict[tuple[float, int | None], Steer] = {}

    def steer(self, factor: float, draw: int | None) -> Steer:
        """At that factor of the picked strength, with the vector or with one of its controls."""
        if (factor, draw) not in self._steers:
            vectors, cell = (self.vectors, self.cell) if draw is None else self.draws[draw - 1]
            self._steers[factor, draw] = self._edit(vectors, cell, factor)
        return self._steers[factor, draw]

    @cached_property
    def cells(self) -> list[tuple[int, float]]:
        return list(product(self.vectors, self._rule.strengths))

    @cached_property
    def vectors(self) -> Vectors:
        return {layer: vector for layer, (_, vector, _) in self._made.items()}

    @cached_property
    def cell(self) -> int:
        gains, costs = self._grid
        if costs.min() > self._rule.fluency_limit:
            raise CausalcheckError(
                f"Every layer and strength of the search lowers {self._rule.fluency} by "
                f"{costs.min():.2f} or more, and search.fluency_limit is "
                f"{self._rule.fluency_limit:g}. Add lower strengths to search.strengths."
            )
        return pick_cells(
            gains[None], lambda pairs: [costs[c] for _, c in pairs], self._rule.fluency_limit
        )[0]

    @cached_property
    def draws(self) -> list[tuple[Vectors, int]]:
        """Random vectors of the same length at each layer, each with the cell that it picks."""
        controls = self._lab.study.controls
        scaled = {
            layer: like_states(self._states(layer), controls.draws, controls.seed) * vector.norm()
            for layer, vector in self.vectors.items()
        }
        drawn = [{layer: each[n] for layer, each in scaled.items()} for n in range(controls.draws)]
        gains = self._gains(drawn, "Searching for each random vector")
        picks = pick_cells(
            gains,
            lambda pairs: list(self._costs([(drawn[v], c) for v, c in pairs])),
            self._rule.fluency_limit,
        )
        return list(zip(drawn, picks, strict=True))

    @property
    def choice(self) -> Choice:
        (layer, strength), rule, task = self.cells[self.cell], self._rule, self._task
        rows = len(task.discovery())
        within = f" among those that lower {rule.fluency} by at most {rule.fluency_limit:g}"
        text = (
            f"{self._lab.study_feature.description}, of length {self.vectors[layer].norm():.3g}. "
            f"Of the {len(self.cells)} combinations searched, layer {layer} at strength "
            f"{strength:g} has the largest effect on {rows} discovery rows of {task.name}"
            f"{within * bool(self._fluency)}. Each random vector gets the same search."
        )
        name = f"{self._made[layer][0].name}, at strength {strength:g}"
        return Choice(name, layer, digest(describe(self.steer(1, None))), text)

    @property
    def heat_maps(self) -> list[HeatMap]:
        gains, costs = self._grid
        labels = (
            list(map(str, self.vectors)),
            [f"{strength:g}" for strength in self._rule.strengths],
        )
        grids = [
            (self._task, self._sign * gains),
            *([(self._fluency, -costs)] if self._fluency else []),
        ]
        return [
            HeatMap(
                f"{task.name}, on {len(task.discovery())} discovery rows",
                metric.unit.label_of_a_change,
                ("layer", "strength"),
                *labels,
                values.reshape(len(self.vectors), -1).tolist(),
                picked=divmod(self.cell, len(self._rule.strengths)),
            )
            for task, values in grids
            for metric in [task.metric("task_score")]
        ]

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """The vector's gain and its loss of fluency, in every cell."""
        [gains] = self._gains([self.vectors], "Searching layers and strengths")
        return gains, self._costs([(self.vectors, cell) for cell in range(len(self.cells))])

    @property
    def _sign(self) -> int:
        return -1 if self._task.expect == "less" else 1

    def _gains(self, vectors: Sequence[Vectors], label: str) -> Array:
        every = list(product(vectors, range(len(self.cells))))
        return self._sign * self._changes(self._task.name, every, label).reshape(len(vectors), -1)

    def _costs(self, cells: Sequence[tuple[Vectors, int]]) -> Array:
        if self._fluency is None:
            return np.zeros(len(cells))
        return -self._changes(self._fluency.name, cells, "Checking fluency")

    def _changes(self, setting: str, cells: Sequence[tuple[Vectors, int]], label: str) -> Array:
        lab, sample = self._lab, Sample(setting, is_discovery=True)
        arms = [None, *(self._edit(vectors, cell) for vectors, cell in cells)]
        lab.run([(sample, arm) for arm in arms], label)
        baseline, *totals = (lab.measurer.series(sample, arm, "task_score").total for arm in arms)
        return np.array([total - baseline for total in totals])

    def _edit(self, vectors: Vectors, cell: int, factor: float = 1) -> Steer:
        layer, strength = self.cells[cell]
        return Steer(vectors[layer], layer, factor * strength, self._lab.study.edits.at)

    def _states(self, layer: int) -> Tensor:
        """Those whose covariance the draws follow. For a contrast, they are its own texts', so that
        a draw is like the vector of the same texts under arbitrary labels."""
        feature, _, states = self._made[layer]
        if states is not None:
            return states
        examples = self._task.discovery()[:COVARIANCE_PROMPTS]
        return edited_states(
            self._lab.executor, self._lab.study, examples, feature, "all_positions"
        )

    @cached_property
    def _made(self) -> Mapping[int, tuple[Direction, Tensor, Tensor | None]]:
        lab, named = self._lab, self._lab.study.feature
        assert named is not None
        if not (named.vectors or lab.study_feature.contrast):
            if lab.feature.site != "output":
                raise CausalcheckError(
                    "A steering study adds to the residual stream. Use an SAE of that."
                )
            return {lab.feature.layer: (lab.feature, lab.feature.write, None)}
        depth = depth_of(lab.executor.folder)
        usual = (
            [named.layer]
            if named.layer is not None
            else sorted({depth * n // 6 for n in (2, 3, 4)})
        )
        layers = self._rule.layers_of.get(self._task.model) or self._rule.layers or usual
        if named.vectors:
            return {layer: (*read_vector(named.vectors, layer, depth), None) for layer in layers}
        return lab.study_feature.of_the_contrast(layers)
