"""From an edit of components to the arm of one example."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from causalcheck.engine.data.example import Example
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.architecture import Shape
from causalcheck.engine.model.checkpoint import shape_of
from causalcheck.engine.model.edits import NAMED_POSITIONS, Ablate, At, Patch, SiteEdit
from causalcheck.engine.model.sites import Site, SiteKind
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.circuits.layouts import Layout

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

MOST_REFERENCES = 128
Part = tuple[tuple[Site, ...], str | list[int]]
"""Sites, and where they are edited."""


@dataclass(frozen=True, eq=False)
class Recipe:
    parts: tuple[Part, ...]
    edit: Literal["patch", "mean", "zero", "restore"]
    source: str
    direct: bool = False
    outside: bool = False
    """For every site of the parts' kinds at every token, except the parts."""
    draw: int | None = None
    """For a control, whose parts have random sites."""


class ArmBuilder:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._parts, self._layout = cache(self._drawn_parts), cache(self._new_layout)
        self._references, self._others = cache(self._alike), cache(self._all_but)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self._experiment.executor.folder)

    def of(self, recipe: Recipe, example: Example) -> list[SiteEdit]:
        parts, own = self._parts(recipe), self._layout(example.setting, example)
        if recipe.source not in example.counterfactuals:
            return self._elsewhere(recipe, example)
        source = self._layout(example.setting, example.counterfactuals[recipe.source])
        edits = []
        for sites, at in self._outside(parts, own) if recipe.outside else parts:
            from_the_end = at in ("last_prompt_token", "every_step") or (
                isinstance(at, list) and max(at) < 0
            )
            where: At | list[int] = at if from_the_end or at in NAMED_POSITIONS else own.indices(at)  # type: ignore[assignment]
            if recipe.edit != "zero" and not from_the_end:
                own.check_lines_up(source)
            if recipe.edit in ("patch", "restore"):
                taken = own if recipe.edit == "restore" else source
                edits.append(Patch(sites, [taken.tokens], where, direct=recipe.direct))
            else:
                references = (
                    self._references(example.setting, recipe.source, example, from_the_end)
                    if recipe.edit == "mean"
                    else None
                )
                edits.append(Ablate(sites, references, where, direct=recipe.direct))
        return edits

    def every(self, kind: SiteKind) -> list[Site]:
        each = {"head": self.shape.heads, "neuron": self.shape.neurons}.get(kind)
        indices = [None] if each is None else range(each)
        return [Site(kind, layer, index) for layer in range(self.shape.layers) for index in indices]

    def _elsewhere(self, recipe: Recipe, example: Example) -> list[SiteEdit]:
        """On a task without the counterfactual, a mean is over the task's own prompts."""
        if recipe.edit not in ("mean", "zero") or not recipe.parts:
            raise CausalcheckError(
                f"{example.setting} has no counterfactual '{recipe.source}' to patch from. Add it."
            )
        own = self._layout(example.setting, example)
        references = (
            self._references(example.setting, None, None, True) if recipe.edit == "mean" else None
        )
        edits: list[SiteEdit] = []
        for sites, at in (
            self._outside(self._parts(recipe), own) if recipe.outside else self._parts(recipe)
        ):
            if recipe.edit == "zero" and at not in NAMED_POSITIONS:
                edits.append(Ablate(sites, None, own.indices(at), direct=recipe.direct))
            else:
                where: At = at if at in NAMED_POSITIONS else "all_positions"  # type: ignore[assignment]
                edits.append(Ablate(sites, references, where, direct=recipe.direct))
        return edits

    def _outside(self, parts: tuple[Part, ...], own: Layout) -> list[Part]:
        kept: list[set[Site]] = [set() for _ in own.tokens]
        for sites, at in parts:
            for index in own.indices(at):
                kept[index].update(sites)
        alike: dict[frozenset[Site], list[int]] = {}
        for index, here in enumerate(kept):
            alike.setdefault(frozenset(here), []).append(index)
        kinds = frozenset(site.kind for sites, _ in parts for site in sites)
        return [(others, at) for here, at in alike.items() if (others := self._others(kinds, here))]

    def _all_but(self, kinds: frozenset[SiteKind], kept: frozenset[Site]) -> tuple[Site, ...]:
        return tuple(
            site for kind in sorted(kinds) for site in self.every(kind) if site not in kept
        )

    def _drawn_parts(self, recipe: Recipe) -> tuple[Part, ...]:
        """A draw may hold some of the part's own sites. Without them, the rank would not be fair
        where there are few to choose from, as among a dozen MLPs."""
        for site in (site for sites, _ in recipe.parts for site in sites):
            site.check(self.shape)
        if recipe.draw is None:
            return recipe.parts
        random, parts = (
            np.random.default_rng([self._experiment.study.controls.seed, recipe.draw]),
            [],
        )
        for sites, at in recipe.parts:
            drawn = []
            for kind, count in Counter(site.kind for site in sites).items():
                pool = self._others(frozenset([kind]), frozenset())
                drawn += [pool[place] for place in random.choice(len(pool), count, replace=False)]
            parts.append((tuple(drawn), at))
        return tuple(parts)

    def _new_layout(self, setting: str, example: Example) -> Layout:
        experiment = self._experiment
        chat, is_scored = experiment.study.prompts.chat, not experiment.tasks[setting].generates
        return Layout.of(
            replace(example, setting=setting), experiment.executor.tokenizer, chat, is_scored
        )

    def _alike(
        self, setting: str, source: str | None, example: Example | None, from_the_end: bool
    ) -> tuple[Tokens, ...]:
        """The prompts of a mean: the source of each row of that template that lines up."""
        rows = [row for split in self._experiment.tasks[setting].splits for row in split]
        if example is None or source is None:
            return tuple(self._layout(setting, row).tokens for row in rows[:MOST_REFERENCES])
        own = self._layout(setting, example)
        sources = (
            self._layout(setting, row.counterfactuals[source])
            for row in rows
            if row.template == example.template
        )
        return tuple(each.tokens for each in sources if from_the_end or own.lines_up_with(each))[
            :MOST_REFERENCES
        ]
