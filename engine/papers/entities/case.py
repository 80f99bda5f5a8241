"""One pair in one language, as tokens and features."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from causalcheck.engine.digest import digest
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.entities.pairs import Pair

if TYPE_CHECKING:
    from causalcheck.engine.features.transcoder import Transcoders

By = Literal["span", "index"]
"""How positions of two prompts are matched."""


@dataclass(frozen=True)
class Probe:
    """One run of the model: a prompt, the answer to score, and the features to set."""

    prompt: Tokens
    answer: Tokens
    features: FeatureSet
    twin: Tokens = ()
    """The other prompt of its pair."""

    @property
    def references(self) -> tuple[Tokens, Tokens]:
        """The prompts whose unedited predictions are the sane ones."""
        return self.prompt, self.twin or self.prompt


@dataclass(frozen=True)
class EntityPrompt:
    text: str
    tokens: Tokens
    entity: range
    answer: Tokens
    active: FeatureSet
    twin: Tokens = ()

    def probe(self, features: FeatureSet | None = None) -> Probe:
        features = FeatureSet.of([]) if features is None else features
        return Probe(self.tokens, self.answer, features, self.twin)

    def answering(self, answer: Tokens) -> EntityPrompt:
        return replace(self, answer=answer)

    def take(self, features: FeatureSet, source: EntityPrompt, by: By) -> FeatureSet:
        """Features at positions of `source`, moved to the matching positions of this prompt.

        By span, what comes before the entity, the entity and what follows are matched apart:
        each token takes the one that lies as far through its span, so last takes last.
        """
        if by == "index":
            return features[features.position < len(self.tokens)]
        sources = [
            theirs[(place * len(theirs) - 1) // len(ours)] if theirs else None
            for ours, theirs in zip(self._spans, source._spans, strict=True)
            for place in range(1, len(ours) + 1)
        ]
        return features.moved([None, *sources])

    @property
    def _spans(self) -> tuple[range, range, range]:
        """Without token 0, which holds no features."""
        return range(1, self.entity.start), self.entity, range(self.entity.stop, len(self.tokens))


@dataclass(frozen=True)
class Case:
    pair: Pair
    known: EntityPrompt
    unknown: EntityPrompt
    transcoders: Transcoders
    seed: int
    rival: EntityPrompt | None = None
    """The known prompt of another entity of this relation, with another answer."""
    first: Case | None = None
    """The same pair in the study's first language."""
    belief: Tokens | None = None
    """The wrong answer that the model prefers to the right one, if there is one."""

    def own(self, by: By) -> FeatureSet:
        """The features that are active on the known prompt and not on its twin."""
        return self.known.active - self.known.take(self.unknown.active, self.unknown, by)

    def carried(self, source: EntityPrompt, by: By) -> FeatureSet:
        """The features that a known prompt has and the unknown one lacks, placed on the latter."""
        return self.unknown.take(source.active, source, by) - self.unknown.active

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(int(digest(self.seed, self.pair.id, purpose), 16))

    def scrambled(self, features: FeatureSet, draw: int) -> FeatureSet:
        """Other features of the same layers and positions, whose edits have the same norms."""
        random, layers = self.random("scrambled", draw), features.layer
        index, values = features.index, features.values.copy()
        for layer, transcoder in self.transcoders.items():
            here, norms = layers == layer, transcoder.decoder_norms.numpy()
            others = (index[here] + random.integers(1, len(norms))) % len(norms)
            ratio = np.zeros(len(others), np.float32)
            np.divide(norms[index[here]], norms[others], out=ratio, where=norms[others] > 0)
            values[here], index[here] = values[here] * ratio, others
        return FeatureSet.from_columns(layers, features.position, index, values) - features


def equal_sized(
    target: FeatureSet, active: FeatureSet, random: np.random.Generator
) -> tuple[FeatureSet, FeatureSet]:
    """The target, and the other active features to draw as many from.

    Where too few remain for draws to differ, the target is cut to a random half of their number.
    """
    pool = active - target
    return target.sample(min(len(target), len(pool) // 2), random), pool
