"""What the entity claims read from the model, as verbs for the executor."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet, Indices
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model.attribution import active_features, attribute
from causalcheck.engine.model.edits import Arm, SetFeatures
from causalcheck.engine.model.model import OVERFLOW, Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.model.transfer import take, upload
from causalcheck.engine.padding import row_sums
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
        if not all(each.log_probabilities.isfinite().all() for each in scored):
            raise CausalcheckError(OVERFLOW)
        size = model.logit_rows // 2  # as many again may be baselines
        for start in range(0, len(asked), size):
            some, own = asked[start : start + size], scored[start : min(start + size, len(asked))]
            now = model.next_token(torch.stack([each.state for each in own]))
            pairs = {given[:2]: None for _, given in some}
            both = model.next_token(torch.stack([clean[p] for pair in pairs for p in pair]))
            means = torch.logaddexp(both[::2], both[1::2]) - math.log(2)
            place = np.array([list(pairs).index(given[:2]) for _, given in some])
            measured = self._measured(now, take(means, place))
            for (number, _), each, values in zip(some, own, measured, strict=True):
                edited = isinstance(arm := arms[number], SetFeatures) and len(arm.features) > 0
                outcome = self._outcome(each.log_probabilities, values, edited)
                yield json.dumps(astuple(outcome)).encode()

    def decode(self, data: bytes) -> Outcome:
        return Outcome(*json.loads(data))

    @cached_property
    def _kinds(self) -> Indices:
        return np.asarray(self._lexicon.vocabulary.kinds(self._language, self._scripts))

    def _measured(self, log_p: Tensor, baselines: Tensor) -> list[list[float]]:
        """For each probe, what `_outcome` takes. All are fetched from the device at once."""
        p, known = log_p.exp(), self._kinds[: log_p.shape[1]]
        # A model's logits may run past its tokenizer's vocabulary.
        kinds = np.pad(
            known, (0, p.shape[1] - len(known)), constant_values=KINDS.index("no language")
        )
        masses = (
            p.index_select(1, upload(np.flatnonzero(kinds == n), p.device))
            for n in range(len(KINDS))
        )
        terms = [-p * log_p, p * (log_p - baselines), *masses]
        tops = (
            each.topk(TOP_TOKENS) for each in (p[:, : len(known)], p * upload(kinds < 2, p.device))
        )
        columns = [*(row_sums(each)[:, None] for each in terms), *(c for top in tops for c in top)]
        return torch.cat([column.double() for column in columns], 1).tolist()

    def _outcome(self, answer: Tensor, values: Sequence[float], edited: bool) -> Outcome:
        vocabulary, (entropy, kl, *rest) = self._lexicon.vocabulary, values
        top, leaked = (
            [(int(token), 100 * value) for value, token in each.T.tolist() if value > 0]
            for each in np.reshape(rest[len(KINDS) :], (2, 2, TOP_TOKENS))
        )
        return Outcome(
            answer=float(answer.sum()),
            tracked=100 * float(answer[:1].sum().exp()),
            entropy=entropy,
            kl=kl,
            mass=[100 * mass for mass in rest[: len(KINDS)]],
            top=[(vocabulary.shown(token), value) for token, value in top],
            top_leaked=[
                (f"{vocabulary.shown(token)} ({vocabulary.language_of(token)})", value)
                for token, value in leaked
            ],
            edited=edited,
        )
