"""From an edit of components to the arm of one example."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal

import numpy as np

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.architecture import Shape
from causalcheck.engine.model.checkpoint import shape_of
from causalcheck.engine.model.edits import Ablate, Patch, SiteEdit
from causalcheck.engine.model.sites import Site, SiteKind
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.circuits.layouts import Layout, counts_from_the_end

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

MOST_REFERENCES, MOST_LISTED = 128, 12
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

    def __str__(self) -> str:
        """It names the arm in the evidence, so it says all that the study says of the edit."""
        if not self.parts:
            return f"the prompt {self.source}"
        parts = [f"{_listed(sites)} at {at}" for sites, at in self.parts]
        details = [f"from {self.source}"] * (self.edit != "zero") + ["direct"] * self.direct
        details += [f"random set {self.draw}"] * (self.draw is not None)
        return f"{self.edit}({'all but ' * self.outside}{'; '.join([*parts, *details])})"


def _listed(sites: tuple[Site, ...]) -> str:
    names = list(map(str, sites))
    more = f" and {len(names) - MOST_LISTED} more, {digest(names)[:12]}"
    return ", ".join(names[:MOST_LISTED]) + more * (len(names) > MOST_LISTED)


class ArmBuilder:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._parts, self._layout = cache(self._drawn_parts), cache(self._new_layout)
        self._sources, self._own_prompts = cache(self._sources_like), cache(self._prompts_of)
        self._others = cache(self._all_but)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self._experiment.executor.folder)

    def of(self, recipe: Recipe, example: Example) -> list[SiteEdit]:
        own, parts = self._layout(example.setting, example), self._parts(recipe)
        if recipe.source not in example.counterfactuals and recipe.edit not in ("mean", "zero"):
            raise CausalcheckError(
                f"{example.setting} has no counterfactual '{recipe.source}'. Add it."
            )
        parts = self._outside(parts, own) if recipe.outside else parts
        return [self._edit(recipe, own, sites, at) for sites, at in parts]

    def _edit(
        self, recipe: Recipe, own: Layout, sites: tuple[Site, ...], at: str | list[int]
    ) -> SiteEdit:
        example, where = own.example, own.position(at)
        if recipe.edit == "zero":
            return Ablate(sites, None, where, direct=recipe.direct)
        if recipe.source not in example.counterfactuals:
            return Ablate(sites, self._own_prompts(example.setting), where, direct=recipe.direct)
        source = self._layout(example.setting, example.counterfactuals[recipe.source])
        if must_line_up := not counts_from_the_end(where):
            own.check_lines_up(source)
        if recipe.edit == "mean":
            references = self._sources(example.setting, example, recipe.source, must_line_up)
            return Ablate(sites, references, where, direct=recipe.direct)
        taken = own if recipe.edit == "restore" else source
        return Patch(sites, [taken.tokens], where, direct=recipe.direct)

    def _outside(self, parts: tuple[Part, ...], own: Layout) -> tuple[Part, ...]:
        kept: list[set[Site]] = [set() for _ in own.tokens]
        for sites, at in parts:
            for index in own.indices(at):
                kept[index].update(sites)
        alike: dict[frozenset[Site], list[int]] = {}
        for index, here in enumerate(kept):
            alike.setdefault(frozenset(here), []).append(index)
        kinds = frozenset(site.kind for sites, _ in parts for site in sites)
        return tuple(
            (rest, at) for here, at in alike.items() if (rest := self._others(kinds, here))
        )

    def _all_but(self, kinds: frozenset[SiteKind], kept: frozenset[Site]) -> tuple[Site, ...]:
        each: dict[str, int] = {"head": self.shape.heads, "neuron": self.shape.neurons}
        every = (
            Site(kind, layer, index)
            for kind in sorted(kinds)
            for layer in range(self.shape.layers)
            for index in (range(each[kind]) if kind in each else [None])
        )
        return tuple(site for site in every if site not in kept)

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
        chat, is_scored = experiment.study.prompts.form, not experiment.tasks[setting].generates
        return Layout.of(
            replace(example, setting=setting), experiment.executor.tokenizer, chat, is_scored
        )

    def _sources_like(
        self, setting: str, example: Example, source: str, must_line_up: bool
    ) -> tuple[Tokens, ...]:
        """The prompts of a mean: the source of each row of the example's template."""
        own, rows = self._layout(setting, example), chain(*self._experiment.tasks[setting].splits)
        alike = (
            self._layout(setting, r.counterfactuals[source])
            for r in rows
            if r.template == example.template
        )
        fitting = (each.tokens for each in alike if own.lines_up_with(each) or not must_line_up)
        return tuple(islice(fitting, MOST_REFERENCES))

    def _prompts_of(self, setting: str) -> tuple[Tokens, ...]:
        """The prompts of a mean on a task that has no counterfactual."""
        rows = islice(chain(*self._experiment.tasks[setting].splits), MOST_REFERENCES)
        return tuple(self._layout(setting, row).tokens for row in rows)
