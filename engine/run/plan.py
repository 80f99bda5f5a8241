"""What claims ask for: conditions, on samples, with the measures that will judge them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from causalcheck.engine.data.example import Example
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.edits import Arm, Edit
from causalcheck.engine.tasks.task import Measure

FEATURE = "feature"
"""What a plan needs if it edits the study's feature."""
CONTROLS = "random_directions", "matched_features", "random_sets", "random_vectors"
RANDOM, MATCHED, RANDOM_SETS, RANDOM_VECTORS = CONTROLS
OWN_CONTROLS = RANDOM_SETS, RANDOM_VECTORS
"""Those whose draws are no features, and which a condition makes for itself."""
ArmMaker = Callable[[Any], Any]
"""A condition, or a plain function of the lab, whose name then labels its effects."""


@dataclass(frozen=True)
class Sample:
    """A setting's evaluation rows: all or the first `limit`, with every template or with one."""

    setting: str
    limit: int | None = None
    template: int | None = None
    is_discovery: bool = False
    """For its discovery rows instead."""

    @classmethod
    def of(cls, sample: str | Self) -> Self:
        return cls(sample) if isinstance(sample, str) else sample

    def __str__(self) -> str:
        rows = "" if self.limit is None else f", {self.limit} rows"
        template = "" if self.template is None else f", template {self.template + 1}"
        return self.setting + rows + template


@dataclass(frozen=True)
class OwnArms:
    """An arm for each example."""

    name: str
    of: Callable[[Example], Arm]
    on: str | None = None
    """The counterfactual to run in place of each example's own prompt."""
    recorded: tuple[float, int | None] | None = None
    """For outside results: the factor on the tested strength, and a control's draw."""


Arms = Arm | OwnArms


@dataclass(frozen=True)
class Condition:
    name: str
    make: ArmMaker
    """From the lab to an arm, or to a function that gives each example its own."""
    dose: float | None = None
    curve: str = ""
    """The label of the dose curve that it lies on, where a claim has several."""
    needs: tuple[str, ...] = ()
    """The groups of features that it edits."""
    drawn: Callable[[int], Condition] | None = None
    control: str | None = None
    """If it makes its own control: from a draw's number to that draw, and the control's name."""
    published_share: float | None = None
    """In percent, how much of the baseline a paper finds it to leave."""
    edits_the_prompt: bool | None = None
    """Whether it changes tokens before the prompt's last, if `edits.at` does not say. For costs."""

    @classmethod
    def of(cls, condition: Any) -> Self:
        if isinstance(condition, cls):
            return condition
        return cls(getattr(condition, "name", None) or condition.__name__, condition)

    def __call__(self, subject: Any) -> Any:
        made = self.make(subject)
        return OwnArms(self.name, made) if callable(made) else made


@dataclass(frozen=True)
class Each:
    """A condition's edit, made on each feature of a group in turn."""

    group: str
    condition: ArmMaker

    @property
    def name(self) -> str:
        return f"{self.group} {Condition.of(self.condition).name}"

    @property
    def needs(self) -> tuple[str, ...]:
        return self.group, *Condition.of(self.condition).needs

    def edits(self, lab: Any, setting: str, draws: int | None = None) -> Mapping[str, Arms]:
        """By the label of the feature, or of the draw."""
        condition = Condition.of(self.condition)
        if (drawn := condition.drawn) or self.group in OWN_CONTROLS:
            if not drawn or self.group != condition.control:
                remedy = f"Use {condition.control or 'a group of features'}."
                raise CausalcheckError(f"{self.group} is no control for {condition.name}. {remedy}")
            numbers = range(1, 1 + (draws or lab.study.controls.draws))
            return {f"draw {number}": drawn(number)(lab) for number in numbers}
        if not isinstance(edit := condition(lab), Edit):
            raise CausalcheckError(f"The condition {condition.name} must give one edit.")
        features = lab.groups.features(self.group, setting, draws)
        return {label: replace(edit, feature=feature) for label, feature in features.items()}


@dataclass(frozen=True)
class Step:
    """Conditions to compare with the baseline on one sample."""

    sample: Sample
    conditions: Sequence[Condition | Each]
    measures: Sequence[Measure] = ()

    def arms(self, lab: Any) -> list[Arms]:
        arms: list[Arms] = [None]
        for each in self.conditions:
            arms += (
                each.edits(lab, self.sample.setting).values()
                if isinstance(each, Each)
                else [each(lab)]
            )
        return arms

    @property
    def groups(self) -> set[str]:
        return {group for condition in self.conditions for group in condition.needs}


@dataclass(frozen=True)
class PlannedFor:
    """A claim, for the papers that count the work which it does besides its steps."""

    name: str
    over: str
    parameter: str | None


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    asks: frozenset[str] = frozenset()
    """What its claims need besides their steps: FEATURE, and the names of papers' units."""
    claims: Sequence[PlannedFor] = ()

    @property
    def needs(self) -> set[str]:
        groups = (group for step in self.steps for group in step.groups)
        return {*self.asks, *groups, *[FEATURE] * bool(self.steps)}

    @property
    def settings(self) -> list[str]:
        return list(dict.fromkeys(step.sample.setting for step in self.steps))

    def on(self, *settings: str) -> Plan:
        return replace(self, steps=[s for s in self.steps if s.sample.setting in settings])
