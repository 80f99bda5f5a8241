"""Probes behind the result store: many arms share a batch, and none is run twice."""

import hashlib
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.entities.case import Probe
from causalcheck.engine.entities.vocabulary import KINDS, Vocabulary
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.lab.runner import Runner
from causalcheck.engine.metrics.non_translation import LANGUAGES
from causalcheck.engine.model.edits import Arm, SetFeatures
from causalcheck.engine.model.model import OVERFLOW
from causalcheck.engine.model.queue import Row
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.study.entity_sections import EntitySection

TOP_TOKENS = 5
ROWS_A_SAVE, EDITS_A_SAVE = 1024, 4_000_000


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


class Prober:
    def __init__(
        self, runner: Runner, rules: EntitySection, transcoders: Transcoders, key: str
    ) -> None:
        """`key` stands for the transcoders."""
        self._runner, self._transcoders, self._frozen = runner, transcoders, rules.frozen
        self._languages = sorted({*rules.identify, *(LANGUAGES.keys() & rules.languages)})
        self._vocabulary_key = digest(
            "vocabulary",
            [runner.files_sha256, self._languages, version("lingua-language-detector")],
            source_digest("entities/vocabulary.py"),
        )
        code = source_digest("entities/prober.py")
        self._key = digest(runner.identity, key, rules.frozen, self._vocabulary_key, code)
        self._kinds: dict[str, Tensor] = {}

    def outcomes(
        self, probes: Sequence[Probe], language: str, scripts: Sequence[str], label: str
    ) -> list[Outcome]:
        store, common = self._runner.store, digest(self._key, language, scripts)
        keys = [
            digest(
                common, p.references, p.answer, hashlib.sha256(p.features.to_bytes()).hexdigest()
            )
            for p in probes
        ]

        def run(missing: Mapping[str, Probe]) -> Iterator[dict[str, bytes]]:
            if common not in self._kinds:
                self._kinds[common] = torch.as_tensor(self._vocabulary.kinds(language, scripts))
            with progress_bar(self._runner.label(f"{label} ({language})"), len(missing)) as bar:
                for part in _parts(missing):
                    outcomes = self._run(list(part.values()), self._kinds[common])
                    encoded = (json.dumps(astuple(outcome)).encode() for outcome in outcomes)
                    yield dict(zip(part, encoded, strict=True))
                    bar.update(len(part))

        stored = store.fill(dict(zip(keys, probes, strict=True)), run, lock=common)
        return [Outcome(*json.loads(stored[key])) for key in keys]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        texts = self._runner.model.tokenizer.vocabulary()
        stored = self._runner.store.once(
            self._vocabulary_key,
            lambda: Vocabulary.identify(texts, self._languages).confidence_bytes(),
        )
        return Vocabulary(texts, self._languages, np.load(io.BytesIO(stored)))

    def _run(self, probes: Sequence[Probe], kinds: Tensor) -> Iterator[Outcome]:
        model = self._runner.model
        arms: list[Arm] = [SetFeatures(self._transcoders, p.features, self._frozen) for p in probes]
        rows = [Row(probe.prompt, arm, probe.answer) for arm, probe in enumerate(probes)]
        prompts = {prompt: None for probe in probes for prompt in probe.references}
        scored = model.score_rows([*rows, *(Row(p, len(arms)) for p in prompts)], [*arms, None])
        clean = {
            prompt: each.state for prompt, each in zip(prompts, scored[len(rows) :], strict=True)
        }
        size = model.network.hardware.logit_rows
        for start in range(0, len(probes), size):
            own = scored[start : min(start + size, len(probes))]
            now = model.next_token(torch.stack([each.state for each in own]))
            distinct = {p: None for probe in probes[start : start + size] for p in probe.references}
            before = model.next_token(torch.stack([clean[prompt] for prompt in distinct]))
            baselines = dict(zip(distinct, before, strict=True))
            # A model's logits may run past its tokenizer's vocabulary.
            padded = torch.full((now.shape[1],), KINDS.index("no language"), device=now.device)
            padded[: len(kinds)] = kinds[: len(padded)]
            for probe, each, log_p in zip(probes[start:], own, now, strict=False):
                if not each.log_probabilities.isfinite().all():
                    raise CausalcheckError(OVERFLOW)
                mean = torch.logaddexp(*(baselines[p] for p in probe.references)) - math.log(2)
                outcome = self._outcome(each.log_probabilities, log_p, mean, padded)
                yield replace(outcome, edited=len(probe.features) > 0)

    def _outcome(self, answer: Tensor, log_p: Tensor, baseline: Tensor, kinds: Tensor) -> Outcome:
        p, vocabulary = log_p.exp(), self._vocabulary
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


def _parts(missing: Mapping[str, Probe]) -> Iterator[dict[str, Probe]]:
    """Bounded in memory, with the probes of one prompt side by side, to share its clean run."""
    part: dict[str, Probe] = {}
    edits = 0
    for key in sorted(missing, key=lambda key: missing[key].prompt):
        if len(part) == ROWS_A_SAVE or edits > EDITS_A_SAVE:
            yield part
            part, edits = {}, 0
        part[key] = missing[key]
        edits += len(missing[key].features)
    if part:
        yield part
