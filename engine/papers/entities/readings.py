"""What the entity claims read from the model, as verbs for the executor."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model.attribution import active_features, attribute
from causalcheck.engine.model.edits import Arm, SetFeatures
from causalcheck.engine.model.model import OVERFLOW, Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.entities.vocabulary import KINDS, Vocabulary
from causalcheck.engine.run.executor import Executor
from causalcheck.engine.run.requests import Asked, Verb

TOP_TOKENS = 5


@dataclass(frozen=True)
class Outcome:
    answer: float
    """The whole answer's log-probability. The rest is about the next token."""
    tracked: float
    """The probability of the answer's first token, in percent."""
    entropy: float
    kl: float
    """In nats, from the mean of the pair's two unedited distributions: steering from one to the
    other keeps it low, and only tokens that neither predicts raise it."""
    mass: Sequence[float]
    """In percent, for each of KINDS."""
    top: Sequence[tuple[str, float]]
    top_leaked: Sequence[tuple[str, float]]
    edited: bool = False
    """Whether the probe set any feature."""

    @property
    def answer_percent(self) -> float:
        return 100 * float(np.exp(self.answer))

    @property
    def leaked(self) -> float:
        return self.mass[0] + self.mass[1]


class ReadActive(Verb[Tokens, FeatureSet]):
    label = "Finding active features"

    def __init__(self, transcoders: Transcoders) -> None:
        self._transcoders, self.key = transcoders, digest("active", transcoders.sha256)

    def compute(self, model: Model, arms: Sequence[Arm], asked: Asked[Tokens]) -> Iterator[bytes]:
        found = active_features(model, self._transcoders, [prompt for _, prompt in asked])
        return map(FeatureSet.to_bytes, found)

    def decode(self, data: bytes) -> FeatureSet:
        return FeatureSet.from_bytes(data)


class ReadAttribution(Verb[tuple[Tokens, Tokens], FeatureSet]):
    """Given a prompt and its answer, for the features that its arm lists."""

    label, key = "", "attribution"  # one prompt at a time, which needs no bar

    def compute(
        self, model: Model, arms: Sequence[Arm], asked: Asked[tuple[Tokens, Tokens]]
    ) -> Iterator[bytes]:
        for number, (prompt, answer) in asked:
            arm = arms[number]
            assert isinstance(arm, SetFeatures)
            yield attribute(
                model, arm.transcoders, arm.features, prompt, answer, arm.frozen
            ).to_bytes()

    def decode(self, data: bytes) -> FeatureSet:
        return FeatureSet.from_bytes(data)


class Lexicon:
    """The model's vocabulary with each token's language, which is identified once."""

    def __init__(self, executor: Executor, languages: Sequence[str]) -> None:
        self._executor, self._languages = executor, languages
        self.key = digest(
            "vocabulary",
            [executor.files_sha256, languages, version("lingua-language-detector")],
            source_digest("papers/entities/vocabulary.py"),
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        texts = self._executor.tokenizer.vocabulary()
        stored = self._executor.store.once(
            self.key, lambda: Vocabulary.identify(texts, self._languages).confidence_bytes()
        )
        return Vocabulary(texts, self._languages, np.load(io.BytesIO(stored)))


class ReadOutcome(Verb[tuple[Tokens, Tokens, Tokens], Outcome]):
    """Given the two prompts of a pair, of which the first is run, and an answer."""

    label = "Probing"

    def __init__(self, lexicon: Lexicon, language: str, scripts: Sequence[str]) -> None:
        self._lexicon, self._language, self._scripts = lexicon, language, scripts
        code = source_digest("papers/entities/readings.py")
        self.key = digest("outcome", lexicon.key, language, scripts, code)

    def compute(
        self, model: Model, arms: Sequence[Arm], asked: Asked[tuple[Tokens, Tokens, Tokens]]
    ) -> Iterator[bytes]:
        rows = [Row(prompt, arm, answer) for arm, (prompt, _, answer) in asked]
        prompts = {prompt: None for _, given in asked for prompt in given[:2]}
        scored = model.score_rows([*rows, *(Row(p, len(arms)) for p in prompts)], [*arms, None])
        clean = {p: each.state for p, each in zip(prompts, scored[len(rows) :], strict=True)}
        size = model.network.hardware.logit_rows
        for start in range(0, len(asked), size):
            some, own = asked[start : start + size], scored[start : min(start + size, len(asked))]
            now = model.next_token(torch.stack([each.state for each in own]))
            distinct = {prompt: None for _, given in some for prompt in given[:2]}
            before = model.next_token(torch.stack([clean[prompt] for prompt in distinct]))
            baselines = dict(zip(distinct, before, strict=True))
            # A model's logits may run past its tokenizer's vocabulary.
            padded = torch.full((now.shape[1],), KINDS.index("no language"), device=now.device)
            padded[: len(self._kinds)] = self._kinds[: len(padded)]
            for (number, given), each, log_p in zip(some, own, now, strict=True):
                if not each.log_probabilities.isfinite().all():
                    raise CausalcheckError(OVERFLOW)
                mean = torch.logaddexp(*(baselines[prompt] for prompt in given[:2])) - math.log(2)
                outcome = self._outcome(each.log_probabilities, log_p, mean, padded)
                edited = isinstance(arm := arms[number], SetFeatures) and len(arm.features) > 0
                yield json.dumps(astuple(replace(outcome, edited=edited))).encode()

    def decode(self, data: bytes) -> Outcome:
        return Outcome(*json.loads(data))

    @cached_property
    def _kinds(self) -> Tensor:
        return torch.as_tensor(self._lexicon.vocabulary.kinds(self._language, self._scripts))

    def _outcome(self, answer: Tensor, log_p: Tensor, baseline: Tensor, kinds: Tensor) -> Outcome:
        p, vocabulary = log_p.exp(), self._lexicon.vocabulary
        mass = torch.bincount(kinds, p.double(), minlength=len(KINDS))[: len(KINDS)]
        top, leaked = (
            [
                (int(t), 100 * float(v))
                for v, t in zip(*values.topk(TOP_TOKENS), strict=True)
                if v > 0
            ]
            for values in (p[: len(vocabulary.texts)], p * (kinds < 2))
        )
        return Outcome(
            answer=float(answer.sum()),
            tracked=100 * float(answer[:1].sum().exp()),
            entropy=-float((p * log_p).sum()),
            kl=float((p * (log_p - baseline)).sum()),
            mass=(100 * mass).tolist(),
            top=[(vocabulary.shown(token), value) for token, value in top],
            top_leaked=[
                (f"{vocabulary.shown(token)} ({vocabulary.language_of(token)})", value)
                for token, value in leaked
            ],
        )
