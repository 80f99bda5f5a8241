"""What claims ask for: conditions, on samples, with the measures that will judge them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, get_args

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.model.edits import Arm, Edit
from causalcheck.engine.sections import Measure

if TYPE_CHECKING:
    from causalcheck.engine.lab.lab import Lab
    from causalcheck.engine.study.examples import Sample

Condition = Callable[["Lab"], Arm]
"""Makes an arm from a study's feature and doses. The function's name labels its effects."""
Group = Literal[
    "random_directions",
    "matched_features",
    "recurrent_features",
    "other_recurrent_features",
    "non_core_features",
]
DISCOVERED: tuple[Group, ...] = get_args(Group)[2:]


@dataclass(frozen=True)
class Each:
    """A condition's edit, made on each feature of a group in turn."""

    group: Group
    condition: Condition

    def __post_init__(self) -> None:
        if self.group not in get_args(Group):
            remedy = suggest(self.group, get_args(Group))
            raise CausalcheckError(f"Unknown group '{self.group}'. {remedy}")

    def edits(self, lab: Lab, setting: str, draws: int | None = None) -> dict[str, Edit]:
        """By the feature's label."""
        edit = self.condition(lab)
        if not isinstance(edit, Edit):
            raise CausalcheckError(f"The condition {self.condition.__name__} must give one edit.")
        features = lab.groups.features(self.group, setting, draws)
        return {label: replace(edit, feature=feature) for label, feature in features.items()}


@dataclass(frozen=True)
class Together:
    """A condition that makes another's edit on all the other recurrent features at once."""

    condition: Condition

    @property
    def __name__(self) -> str:
        return f"others {self.condition.__name__} together"

    def __call__(self, lab: Lab) -> Arm:
        each = Each("other_recurrent_features", self.condition)
        return list(each.edits(lab, lab.study.claimed[0]).values())


@dataclass(frozen=True)
class Step:
    """Conditions to compare with the baseline on one sample."""

    sample: Sample
    conditions: Sequence[Condition | Each]
    measures: Sequence[Measure] = ()

    def arms(self, lab: Lab) -> list[Arm]:
        arms: list[Arm] = [None]
        for condition in self.conditions:
            if isinstance(condition, Each):
                arms += condition.edits(lab, self.sample.setting).values()
            else:
                arms.append(condition(lab))
        return arms

    @property
    def groups(self) -> set[Group]:
        groups = {c.group for c in self.conditions if isinstance(c, Each)}
        if any(isinstance(condition, Together) for condition in self.conditions):
            groups.add("other_recurrent_features")
        return groups


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    asks_for_discovery: bool = False
    needs_entities: bool = False
    """Their edits depend on the features found active, so each claim makes its own batches."""

    @property
    def needs_feature(self) -> bool:
        return bool(self.steps) or self.asks_for_discovery

    @property
    def groups(self) -> set[Group]:
        return {group for step in self.steps for group in step.groups}

    @property
    def needs_discovery(self) -> bool:
        return self.asks_for_discovery or not self.groups.isdisjoint(DISCOVERED)

    @property
    def settings(self) -> list[str]:
        return list(dict.fromkeys(step.sample.setting for step in self.steps))

    def on(self, setting: str) -> Plan:
        return Plan([step for step in self.steps if step.sample.setting == setting])
