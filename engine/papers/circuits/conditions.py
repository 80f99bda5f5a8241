"""Edits of components, as conditions that give each example its own arm."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from causalcheck.engine.papers.circuits.arms import Recipe
from causalcheck.engine.papers.circuits.paper import CircuitPaper
from causalcheck.engine.papers.circuits.sections import CircuitStudy, Component, is_early
from causalcheck.engine.run.plan import RANDOM_SETS, Condition, OwnArms
from causalcheck.engine.tasks.table import COUNTERFACTUAL


def intervene(
    name: str,
    components: Sequence[Component],
    edit: Literal["patch", "mean", "zero", "restore"] = "patch",
    source: str = COUNTERFACTUAL,
    *,
    direct: bool = False,
    outside: bool = False,
) -> Condition:
    """`restore` runs the source, with the components patched from the example's own prompt.

    Without components, the source runs as it is.
    """
    recipe = Recipe(
        tuple((tuple(each.sites), each.at) for each in components), edit, source, direct, outside
    )
    return condition_of(name, recipe)


def intervention(study: CircuitStudy, name: str) -> Condition:
    """One of the study's [interventions]."""
    keys = study.interventions[name]
    parts = [study.components[each] for each in keys.components]
    made = intervene(
        name.replace("_", " "),
        parts,
        keys.edit,
        keys.source,
        direct=keys.direct,
        outside=keys.outside,
    )
    return replace(made, published_share=keys.published)


def condition_of(name: str, recipe: Recipe) -> Condition:
    on = recipe.source if recipe.edit == "restore" or not recipe.parts else None

    def make(lab: Any) -> OwnArms:
        return OwnArms(str(recipe), lambda each: lab.paper(CircuitPaper).arms.of(recipe, each), on)

    def drawn(number: int) -> Condition:
        return condition_of(f"{name}, random set {number}", replace(recipe, draw=number))

    whole = bool(on) or recipe.outside or any(is_early(at) for _, at in recipe.parts)
    return Condition(name, make, drawn=drawn, control=RANDOM_SETS, edits_the_prompt=whole)
