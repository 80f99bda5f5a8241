"""The engine behind the claims, for notebooks and scripts as well.

Names load on first use, so that collecting tests or reading a report never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causalcheck.engine.data.corpus import Corpus as Corpus
    from causalcheck.engine.data.graph import read_graph as read_graph
    from causalcheck.engine.data.read import read_parallel as read_parallel
    from causalcheck.engine.discovery.verdicts import judge_overlap as judge_overlap
    from causalcheck.engine.discovery.verdicts import judge_rediscovery as judge_rediscovery
    from causalcheck.engine.entities.case import By as By
    from causalcheck.engine.entities.case import Case as Case
    from causalcheck.engine.entities.case import Probe as Probe
    from causalcheck.engine.entities.case import equal_sized as equal_sized
    from causalcheck.engine.entities.curves import leakage_table as leakage_table
    from causalcheck.engine.entities.curves import range_table as range_table
    from causalcheck.engine.entities.curves import working_doses as working_doses
    from causalcheck.engine.entities.graph_control import judge_graph as judge_graph
    from causalcheck.engine.entities.prober import Outcome as Outcome
    from causalcheck.engine.entities.shared import Shared as Shared
    from causalcheck.engine.entities.shared import judge_concentration as judge_concentration
    from causalcheck.engine.entities.source import Source as Source
    from causalcheck.engine.errors import CausalcheckError as CausalcheckError
    from causalcheck.engine.features.direction import Direction as Direction
    from causalcheck.engine.features.feature_set import FeatureSet as FeatureSet
    from causalcheck.engine.features.random import random_directions as random_directions
    from causalcheck.engine.features.sae import Sae as Sae
    from causalcheck.engine.features.transcoder import Transcoders as Transcoders
    from causalcheck.engine.features.vectors import read_direction as read_direction
    from causalcheck.engine.lab.lab import Lab as Lab
    from causalcheck.engine.lab.plan import Condition as Condition
    from causalcheck.engine.lab.plan import Each as Each
    from causalcheck.engine.lab.plan import Together as Together
    from causalcheck.engine.metrics.chrf import ChrF as ChrF
    from causalcheck.engine.model.attribution import active_features as active_features
    from causalcheck.engine.model.attribution import attribute as attribute
    from causalcheck.engine.model.edits import Add as Add
    from causalcheck.engine.model.edits import Arm as Arm
    from causalcheck.engine.model.edits import Scale as Scale
    from causalcheck.engine.model.edits import Set as Set
    from causalcheck.engine.model.edits import SetFeatures as SetFeatures
    from causalcheck.engine.model.model import Generation as Generation
    from causalcheck.engine.model.model import Model as Model
    from causalcheck.engine.stats.bootstrap import paired_bootstrap as paired_bootstrap
    from causalcheck.engine.stats.bootstrap import percentile_p as percentile_p
    from causalcheck.engine.stats.control import judge_no_lead as judge_no_lead
    from causalcheck.engine.stats.effect import Effect as Effect
    from causalcheck.engine.stats.finding import Finding as Finding
    from causalcheck.engine.stats.judgement import Judgement as Judgement
    from causalcheck.engine.stats.judgement import all_of as all_of
    from causalcheck.engine.stats.multiplicity import holm as holm
    from causalcheck.engine.stats.multiplicity import partial_conjunction as partial_conjunction
    from causalcheck.engine.stats.pooled import judge_agreement as judge_agreement
    from causalcheck.engine.stats.pooled import judge_at_least as judge_at_least
    from causalcheck.engine.stats.pooled import judge_plateau as judge_plateau
    from causalcheck.engine.stats.pooled import judge_survival as judge_survival
    from causalcheck.engine.stats.switch import is_switch as is_switch
    from causalcheck.engine.stats.switch import judge_sole_switch as judge_sole_switch
    from causalcheck.engine.stats.verdicts import judge as judge
    from causalcheck.engine.stats.verdicts import judge_equivalence as judge_equivalence
    from causalcheck.engine.stats.verdicts import rows_needed as rows_needed
    from causalcheck.engine.study.load import load_study as load_study
    from causalcheck.engine.study.schema import Study as Study

_MODULES = {
    "Add": "model.edits",
    "Arm": "model.edits",
    "By": "entities.case",
    "Case": "entities.case",
    "CausalcheckError": "errors",
    "ChrF": "metrics.chrf",
    "Condition": "lab.plan",
    "Corpus": "data.corpus",
    "Direction": "features.direction",
    "Each": "lab.plan",
    "Effect": "stats.effect",
    "FeatureSet": "features.feature_set",
    "Finding": "stats.finding",
    "Generation": "model.model",
    "Judgement": "stats.judgement",
    "Lab": "lab.lab",
    "Model": "model.model",
    "Outcome": "entities.prober",
    "Probe": "entities.case",
    "Sae": "features.sae",
    "Scale": "model.edits",
    "Set": "model.edits",
    "SetFeatures": "model.edits",
    "Shared": "entities.shared",
    "Source": "entities.source",
    "Study": "study.schema",
    "Together": "lab.plan",
    "Transcoders": "features.transcoder",
    "active_features": "model.attribution",
    "all_of": "stats.judgement",
    "attribute": "model.attribution",
    "equal_sized": "entities.case",
    "holm": "stats.multiplicity",
    "is_switch": "stats.switch",
    "judge": "stats.verdicts",
    "judge_agreement": "stats.pooled",
    "judge_at_least": "stats.pooled",
    "judge_concentration": "entities.shared",
    "judge_equivalence": "stats.verdicts",
    "judge_graph": "entities.graph_control",
    "judge_no_lead": "stats.control",
    "judge_overlap": "discovery.verdicts",
    "judge_plateau": "stats.pooled",
    "judge_rediscovery": "discovery.verdicts",
    "judge_sole_switch": "stats.switch",
    "judge_survival": "stats.pooled",
    "leakage_table": "entities.curves",
    "load_study": "study.load",
    "paired_bootstrap": "stats.bootstrap",
    "partial_conjunction": "stats.multiplicity",
    "percentile_p": "stats.bootstrap",
    "random_directions": "features.random",
    "range_table": "entities.curves",
    "read_direction": "features.vectors",
    "read_graph": "data.graph",
    "read_parallel": "data.read",
    "rows_needed": "stats.verdicts",
    "working_doses": "entities.curves",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
