"""What a plan needs from the hub or from the user's folders."""

from dataclasses import dataclass
from pathlib import Path

from causalcheck.engine.features.neuronpedia import neuronpedia_source
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.features.transcoder_source import TranscoderSource
from causalcheck.engine.hub import Download
from causalcheck.engine.lab.plan import Plan
from causalcheck.engine.lab.scoring import metric_downloads
from causalcheck.engine.model.checkpoint import find_checkpoint, is_downloaded
from causalcheck.engine.study.schema import Study
from causalcheck.engine.study.sources import data_downloads


@dataclass(frozen=True)
class ModelDownload:
    name: str
    revision: str | None

    @property
    def label(self) -> str:
        return f"model {self.name}"

    def is_downloaded(self) -> bool:
        return is_downloaded(self.name, self.revision)

    def fetch(self) -> Path:
        return find_checkpoint(self.name, self.revision)


def downloads(study: Study, plan: Plan, cache: Path) -> list[Download]:
    """The model comes first, since it is the likeliest to be gated."""
    needed: list[Download] = [ModelDownload(study.model.name, study.model.revision)]
    if plan.needs_entities and (named_set := study.transcoders) and named_set.source:
        needed.append(TranscoderSource(named_set.source, tuple(named_set.ids), named_set.path))
    if not plan.needs_feature:
        return needed
    for setting in dict.fromkeys([*study.settings[:1], *plan.settings]):
        needed += data_downloads(study, setting)
    translating = [step for step in plan.steps if step.sample.setting in study.settings]
    for measure in sorted({measure for step in translating for measure in step.measures}):
        needed += metric_downloads(study, measure, cache)
    layers = set(study.discovery.layers if study.discovery and plan.needs_discovery else ())
    named = study.feature
    if source := feature_sae(study):
        needed.append(source)
    elif named and (named.is_in_dictionaries or "matched_features" in plan.groups):
        assert named.layer is not None
        layers.add(named.layer)
    needed += filter(None, (dictionary_source(study, layer) for layer in sorted(layers)))
    return list(dict.fromkeys(needed))


def feature_sae(study: Study) -> SaeSource | None:
    """The SAE that [feature] itself names."""
    named = study.feature
    if named and named.neuronpedia:
        return neuronpedia_source(named.neuronpedia.rpartition("/")[0])
    return SaeSource(named.sae, named.sae_id) if named and named.sae else None


def dictionary_source(study: Study, layer: int) -> SaeSource | None:
    if (named := study.dictionaries) is None:
        return None
    return SaeSource(named.sae, named.sae_id.format(layer=layer), named.path)
