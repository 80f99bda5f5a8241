"""The section of a study about a steering vector. See docs/steering-reference.md."""

from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, model_validator

from causalcheck.engine.errors import suggest
from causalcheck.engine.sections import Section, SomeNames
from causalcheck.engine.study.schema import CoreStudy


class SearchRule(Section):
    layers: SomeNames[NonNegativeInt] | None = None
    """By default the feature's own, or else three from the model's middle third."""
    layers_of: dict[str, SomeNames[NonNegativeInt]] = {}
    """By model, in a study of several."""
    strengths: SomeNames[PositiveFloat] = [0.5, 1.0, 2.0]
    fluency: str | None = None
    """The task whose score a cell may lower by at most `fluency_limit`."""
    fluency_limit: PositiveFloat = 0.15


class SteeringStudy(CoreStudy):
    search: SearchRule | None = None

    @property
    def holds_rows_out(self) -> bool:
        return super().holds_rows_out or self.search is not None

    @model_validator(mode="after")
    def _can_search(self) -> Self:
        rule, named = self.search, self.feature
        if self.models and not rule:
            raise ValueError("several [models] work only in a steering study, which has [search]")
        if rule is None or not self.runs_a_model:
            if named and not named.has_a_layer:
                raise ValueError("give feature.layer, or a [search] that picks one")
            return self
        if named is None:
            raise ValueError("[search] needs a [feature] to steer with")
        if rule.layers and (named.sae or named.neuronpedia or named.is_in_dictionaries):
            raise ValueError("an SAE's feature has one layer. Leave out search.layers")
        if rule.fluency and rule.fluency not in self.tasks:
            remedy = f'{suggest(rule.fluency, self.tasks)} Or set it to "none"'
            raise ValueError(f"search.fluency names no task '{rule.fluency}'. {remedy}")
        for name in rule.layers_of.keys() - self.models.keys():
            raise ValueError(
                f"search.layers_of names no model '{name}'. {suggest(name, self.models)}"
            )
        return self
