"""The sections of a study about a circuit. docs/circuits.md describes them."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from causalcheck.engine.data.example import Example
from causalcheck.engine.errors import suggest
from causalcheck.engine.model.sites import Site
from causalcheck.engine.sections import Names, Section, SomeNames
from causalcheck.engine.study.schema import CoreStudy
from causalcheck.engine.tasks.table import COUNTERFACTUAL


def _layer_and_index(value: object) -> str:
    if isinstance(value, float):
        raise ValueError(f'put {value} in quotes, since as numbers "9.1" and "9.10" are the same')
    match = re.fullmatch(r"(?i)\[?L?(\d+)\s*[.,HN]\s*(\d+)\]?", str(value).strip())
    if not match:
        raise ValueError(f'{value!r} does not name a layer and an index. Write "9.6" or "L9H6"')
    return f"{int(match[1])}.{int(match[2])}"


def _name_or_indices(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"[-\d,\s]+", value):
        return value.strip().strip("{}")
    indices = value.split(",") if isinstance(value, str) else value
    indices = indices if isinstance(indices, list) else [indices]
    if not indices or not all(re.fullmatch(r"\s*-?\d+\s*", str(index)) for index in indices):
        raise ValueError("give a position's name, a field of the prompt, or token indices")
    return [int(str(index)) for index in indices]


Indexed = Annotated[str, BeforeValidator(_layer_and_index)]
Position = Annotated[str | list[int], BeforeValidator(_name_or_indices)]
"""A named position, token indices, a field of the template, or `field+1` for the token after it."""


def is_early(at: str | list[int]) -> bool:
    """Whether it may lie before the prompt's last token."""
    return at not in ("last_prompt_token", "every_step", [-1])


class Component(Section):
    """Sites, and the tokens at which they act."""

    heads: Names[Indexed] = []
    neurons: Names[Indexed] = []
    mlps: Names[NonNegativeInt] = []
    attention: Names[NonNegativeInt] = []
    layers: Names[NonNegativeInt] = []
    """For the residual stream after each."""
    at: Position = "last_prompt_token"

    @property
    def sites(self) -> list[Site]:
        return [
            *(Site("head", *map(int, name.split("."))) for name in self.heads),
            *(Site("neuron", *map(int, name.split("."))) for name in self.neurons),
            *(Site("mlp", layer) for layer in self.mlps),
            *(Site("attention", layer) for layer in self.attention),
            *(Site("residual", layer) for layer in self.layers),
        ]

    @model_validator(mode="after")
    def _has_sites(self) -> Self:
        if not self.sites:
            raise ValueError("give its heads, mlps, neurons, attention or layers")
        return self


class CircuitRules(Section):
    explains: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The portion of the gap between the two prompts that is necessary, or sufficient."""
    tolerance: PositiveFloat = 10.0
    """How far a share may lie from the published one, in percentage points."""


class ScanRule(Section):
    of: Literal["heads", "mlps", "attention", "layers"] = "heads"
    at: Position = "last_prompt_token"
    """For heads. The other kinds are scanned at each of `positions`."""
    positions: SomeNames[str] | None = None
    top: PositiveInt = 4

    def places(self, example: Example, heads: int) -> list[str]:
        """The heads or the positions that are scanned in each layer."""
        if self.of == "heads":
            return list(map(str, range(heads)))
        return self.positions or [*dict(example.fields), "last_prompt_token"]


class Intervention(Section):
    """One experiment of a paper."""

    says: str
    task: str | None = None
    components: Names[str] = []
    """Without any, the model is run on the source itself."""
    edit: Literal["patch", "mean", "zero"] = "patch"
    source: str = COUNTERFACTUAL
    direct: bool = False
    outside: bool = False
    expect: Literal["greater", "less"] | None = None
    keeps: float | None = None
    """The least share of the baseline that it should leave, in percent."""
    control: bool = False
    published: float | None = None

    @model_validator(mode="after")
    def _claims_one_thing(self) -> Self:
        if (self.expect is None) == (self.keeps is None):
            raise ValueError(
                "give either `expect` (less or greater) or `keeps` (the percentage of the unedited "
                "score that should be left), and not both"
            )
        if self.control and not (self.expect and self.components):
            raise ValueError(
                "`control = true` needs `expect`, and `components` to compare with random ones"
            )
        return self


class CircuitStudy(CoreStudy):
    component: Component | None = None
    components: dict[str, Component] = {}
    circuit: CircuitRules = CircuitRules()
    scan: ScanRule | None = None
    interventions: dict[str, Intervention] = {}

    @property
    def whole_circuit(self) -> list[Component]:
        return [self.component] if self.component else list(self.components.values())

    @property
    def holds_rows_out(self) -> bool:
        return super().holds_rows_out or self.scan is not None

    def task_of_the_intervention(self, name: str) -> str:
        return self.interventions[name].task or self.claimed[0]

    @model_validator(mode="after")
    def _names_what_there_is(self) -> Self:
        for name, each in self.interventions.items() if self.claimed else ():
            task, key = self.task_of[self.task_of_the_intervention(name)], f"interventions.{name}"
            for unknown in set(each.components) - self.components.keys():
                raise ValueError(
                    f"{key} names no component '{unknown}'. {suggest(unknown, self.components)}"
                )
            if each.source not in task.counterfactuals and not (
                each.edit == "zero" and each.components
            ):
                remedy = (
                    suggest(each.source, task.counterfactuals) if task.counterfactuals else "Add it"
                )
                raise ValueError(
                    f"{key} needs the counterfactual '{each.source}' of {task.name}. {remedy}"
                )
        if {"circuit", "scan"} & set(self.claims.declared):
            for name in {*self.scope_of("circuit")[0], *self.scope_of("scan")[0]}:
                if COUNTERFACTUAL not in self.task_of[name].counterfactuals:
                    raise ValueError(
                        f"a circuit is tested against a counterfactual. Add one to the task {name}"
                    )
        return self
