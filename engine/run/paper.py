"""What a paper can add to the core. The table of papers is `PAPERS`, in lab/study.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from causalcheck.engine.hub import Download
from causalcheck.engine.run.plan import Plan
from causalcheck.engine.study.schema import CoreStudy

if TYPE_CHECKING:
    from causalcheck.engine.features.choice import Choice
    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.features.sae import Sae
    from causalcheck.engine.run.cost import Chore
    from causalcheck.engine.run.experiment import Experiment
    from causalcheck.engine.run.outlook import Outlook


@dataclass(frozen=True)
class Over:
    """A unit that claims can run over."""

    names: Callable[[Any, str], list[str]]
    """From the study and a claim's name, what the claim runs on."""
    is_pooled: bool = False
    """Whether it makes one test of them all."""
    setting: Callable[[Any, str], str] | None = None
    """From the study and one of those names, the task that it is measured on, if it has one."""
    hypothesis: Callable[[Any, str], str] | None = None
    """Likewise, what it claims, in place of the test's docstring."""


@dataclass(frozen=True)
class Group:
    """Features that claims set beside the study's own. Each function is given a setting."""

    find: Callable[[str, int], dict[str, Direction]]
    """By label. A control is also given its number of draws."""
    is_stored: Callable[[str], bool]
    expected_size: Callable[[str], int]


class Picker(Protocol):
    """Gets a study's feature."""

    @property
    def key(self) -> str:
        """A hash of all that the feature depends on."""

    @property
    def is_shipped(self) -> bool:
        """Whether it comes from a file, so that no model has to run."""

    def pick(self) -> tuple[Direction, Choice]: ...


class SaeTrainer(Protocol):
    @property
    def key(self) -> str: ...

    def load(self, layer: int) -> Sae: ...


class Paper[S: CoreStudy]:
    """A run makes one of each, for a study with the sections `S`. By default it adds nothing."""

    units: ClassVar[Mapping[str, Over]] = {}
    group_names: ClassVar[tuple[str, ...]] = ()
    claims_with_controls: ClassVar[tuple[str, ...]] = ()
    terms: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """By a metric's name, or by words in an edit's: what a report calls it, and what it means."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.study = experiment, cast(S, experiment.study)

    def groups(self) -> Mapping[str, Group]:
        return {}

    def picker(self) -> Picker | None:
        """For a study that names no feature."""
        return None

    def trainer(self) -> SaeTrainer | None:
        """For a study that names no SAEs."""
        return None

    def downloads(self, plan: Plan) -> list[Download]:
        return []

    def prepare(self, plan: Plan) -> None:
        """Finds what would stop the plan, and gets what it needs, before anything is generated."""

    def chores(self, outlook: Outlook) -> list[Chore]:
        """For --claims-plan, the work that it does besides the plan's steps."""
        return []

    def provenance(self, plan: Plan) -> dict[str, Any]:
        """Fields of the report's provenance. Under `data`, the hashes of its own data."""
        return {}
