"""What discovery found."""

from collections.abc import Mapping
from dataclasses import dataclass

from causalcheck.engine.features.choice import FeatureId
from causalcheck.engine.papers.translation.sections import DiscoveryRule, StageTwo


@dataclass(frozen=True)
class Screened:
    """A feature that passed stage 1 in one setting."""

    id: FeatureId
    mean_activation: float
    fires: float
    """The share of slots in which it fires at the last prompt token."""
    first_component: float | None
    """Of its ablation's effect on the final layer. None if it fires too seldom to be tested."""


@dataclass(frozen=True)
class Discovery:
    rule: DiscoveryRule
    candidates: Mapping[str, list[Screened]]
    """By setting."""

    def consistent(self, setting: str, stage_two: StageTwo | None = None) -> list[FeatureId]:
        """The features that pass both stages, the most active first."""
        published = (stage_two or self.rule.stage_two) == "published"
        passing = [
            candidate
            for candidate in self.candidates.get(setting, ())
            # At the edited layer, each delta is a multiple of one decoder row, or nothing.
            if (candidate.fires if published else candidate.first_component or 0.0)
            >= self.rule.consistency
        ]
        return [c.id for c in sorted(passing, key=lambda c: -c.mean_activation)]

    def recurrent(self, stage_two: StageTwo | None = None) -> list[FeatureId]:
        """Those that pass in every setting, the most active in the first setting first."""
        first, *others = (self.consistent(setting, stage_two) for setting in self.candidates)
        shared = set(first).intersection(*others)
        return [id_ for id_ in first if id_ in shared]

    def non_core(self, setting: str) -> list[FeatureId]:
        recurrent = set(self.recurrent())
        return [id_ for id_ in self.consistent(setting) if id_ not in recurrent]
