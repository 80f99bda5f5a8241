"""A study's model behind the result store: what is stored is never generated again."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from causalcheck.engine.digest import digest, row_key, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.lab.results import Likelihood, encode, generation_of, likelihood_of
from causalcheck.engine.model.checkpoint import checkpoint_files
from causalcheck.engine.model.edits import Arm, describe
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.model import OVERFLOW, Generation, Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.store import Store
from causalcheck.engine.study.examples import Prompt
from causalcheck.engine.study.schema import Study

Request = tuple[str, Arm, Sequence[Prompt]]
"""A setting, an arm, and some of that setting's prompts."""
Work = Mapping[str, tuple[int, Prompt]]
"""By key, a request's number and a prompt."""

SCORED_A_SAVE = 4096
NUMERICAL_CODE = (
    "model/*.py",
    "lab/r*.py",
    "features/direction.py",
    "padding.py",
    "features/transcoder.py",
)


class Runner:
    def __init__(self, study: Study, store: Store, folder: Path, show_progress: bool) -> None:
        self.study, self.folder, self._show_progress = study, folder, show_progress
        self.hardware = hardware = Hardware.choose(study.model.device, study.model.dtype)
        self.files_sha256 = digest(
            {path.name: store.file_digest(path) for path in checkpoint_files(folder)}
        )
        self.identity = digest(
            [self.files_sha256, hardware.dtype_name, hardware.kind, hardware.libraries],
            [version(name) for name in ("torch", "transformers", "tokenizers")],
            source_digest(*NUMERICAL_CODE),
        )
        label = f"outputs of {study.model.name}, {hardware.dtype_name}, {hardware.kind}"
        self.store = store.shelf(self.identity, label)
        self.generated_tokens = self.rechecked = self.changed_on_recheck = 0
        self._token_digests: dict[Prompt, str] = {}

    @cached_property
    def model(self) -> Model:
        return Model(self.folder, self.hardware, self.study.model.cache_gb)

    @property
    def is_loaded(self) -> bool:
        return "model" in vars(self)

    def label(self, text: str) -> str | None:
        return text if self._show_progress else None

    def missing(self, requests: Sequence[Request]) -> Work:
        work: dict[str, tuple[int, Prompt]] = {}
        for index, (_, arm, prompts) in enumerate(requests):
            wanted = dict(zip(self.keys(arm, prompts), prompts, strict=True))
            lacking = self.store.lacking(wanted)
            work |= {key: (index, prompt) for key, prompt in wanted.items() if key in lacking}
        return work

    def generate(self, requests: Sequence[Request], task: str = "Generating") -> None:
        """Runs all that is missing in one batch, and stores each row as it finishes."""
        with self.store.exclusive(digest(self.identity, setting) for setting, _, _ in requests):
            for finished in self._run(requests, self.missing(requests), task):
                self.store.put(finished)

    def recheck(self, requests: Sequence[Request], count: int) -> None:
        """A sham arm: generates a few stored outputs again, in a batch of their own."""
        rows = {
            key: (index, prompt)
            for index, (_, arm, prompts) in enumerate(requests)
            for key, prompt in zip(self.keys(arm, prompts), prompts, strict=True)
            if isinstance(prompt, str)
        }
        work = dict(list(rows.items())[:: max(1, len(rows) // count)][:count])
        stored, tokens = self.store.get(work), self.generated_tokens
        for finished in self._run(requests, work, "Generating some again"):
            self.rechecked += len(finished)
            self.changed_on_recheck += sum(
                generation_of(value).tokens != generation_of(stored[key]).tokens
                for key, value in finished.items()
            )
        self.generated_tokens = tokens

    def outputs(self, request: Request) -> list[Generation]:
        """A request's rows, generated first if some are missing. An overflow is an error."""
        outputs = list(map(generation_of, self._stored(request)))
        if any(output.stop == "non_finite" for output in outputs):
            raise CausalcheckError(OVERFLOW)
        return outputs

    def likelihoods(self, request: Request) -> list[Likelihood]:
        """As `outputs`, for prompts that come with their continuations."""
        found = list(map(likelihood_of, self._stored(request)))
        if not all(math.isfinite(each.log_probability) for each in found):
            raise CausalcheckError(OVERFLOW)
        return found

    def likelihoods_anew(self, arm: Arm, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        """From the model itself, whatever the store holds."""
        work = {str(place): (0, pair) for place, pair in enumerate(pairs)}
        parts = self._score(work, [arm], is_quiet=True) if work else ()
        found = {key: value for part in parts for key, value in part.items()}
        return [likelihood_of(found[key]) for key in work]

    def _stored(self, request: Request) -> list[bytes]:
        keys = self.keys(*request[1:])
        if len(stored := self.store.get(keys)) < len(set(keys)):
            self.generate([request])
            stored = self.store.get(keys)
        return [stored[key] for key in keys]

    def _run(
        self, requests: Sequence[Request], work: Work, task: str
    ) -> Iterator[dict[str, bytes]]:
        # Requests for one arm become one arm, so that its rows can share what they agree on.
        first: dict[str, int] = {}
        arm_of = [first.setdefault(digest(describe(r[1])), i) for i, r in enumerate(requests)]
        # Each edited layer costs the batch a stage, so arms that are all stored stay out.
        used = {arm_of[request] for request, _ in work.values()}
        arms = [arm if i in used else None for i, (_, arm, _) in enumerate(requests)]
        rows = [(key, arm_of[request], prompt) for key, (request, prompt) in work.items()]
        if open_ended := {key: (arm, p) for key, arm, p in rows if isinstance(p, str)}:
            yield from self._continue(open_ended, arms, task)
        if given := {key: (arm, p) for key, arm, p in rows if not isinstance(p, str)}:
            yield from self._score(given, arms)

    def _continue(
        self, work: Mapping[str, tuple[int, str]], arms: Sequence[Arm], task: str
    ) -> Iterator[dict[str, bytes]]:
        keys, decoding = list(work), self.study.decoding
        place = {prompt: i for i, prompt in enumerate({p: None for _, p in work.values()})}
        for finished in self.model.stream(
            list(place),
            arms,
            [(arm, place[prompt]) for arm, prompt in work.values()],
            decoding.max_new_tokens,
            decoding.repetition_penalty,
            self.study.prompts.chat,
            self.label(f"{task} ({len(work):,} outputs)"),
        ):
            self.generated_tokens += sum(len(each.tokens) for each in finished.values())
            yield {keys[index]: encode(each) for index, each in finished.items()}

    def _score(
        self,
        work: Mapping[str, tuple[int, tuple[str, str]]],
        arms: Sequence[Arm],
        is_quiet: bool = False,
    ) -> Iterator[dict[str, bytes]]:
        pairs = list({pair: None for _, pair in work.values()})
        prompts, continuations = zip(*pairs, strict=True)
        chat, tokenizer = self.study.prompts.chat, self.model.tokenizer
        encoded = tokenizer.encode_continued(prompts, continuations, chat, None)
        tokens = dict(zip(pairs, encoded, strict=True))
        keys = sorted(work, key=lambda key: work[key][1])  # a prompt's arms stay together
        label = None if is_quiet else self.label(f"Scoring ({len(keys):,} answers)")
        with progress_bar(label, len(keys)) as bar:
            for start in range(0, len(keys), SCORED_A_SAVE):
                part = {key: work[key] for key in keys[start : start + SCORED_A_SAVE]}
                rows = [Row(tokens[pair][0], arm, tokens[pair][1]) for arm, pair in part.values()]
                found = [
                    Likelihood(sum(s.log_probabilities.tolist()), len(s.log_probabilities), s.fired)
                    for s in self.model.score_rows(rows, arms)
                ]
                self.generated_tokens += sum(each.tokens for each in found)
                yield dict(zip(part, map(encode, found), strict=True))
                bar.update(len(part))

    def keys(self, arm: Arm, prompts: Sequence[Prompt]) -> list[str]:
        common = digest(
            "generation", self.identity, describe(arm), self.study.decoding.model_dump()
        )
        for prompt in set(prompts) - self._token_digests.keys():
            self._token_digests[prompt] = digest(self.tokens_of(prompt))
        return [row_key(common, self._token_digests[prompt]) for prompt in prompts]

    def tokens_of(self, prompt: Prompt) -> tuple[Tokens, Tokens]:
        """The prompt's, with whatever a chat template has added, and those of its answer."""
        chat = self.study.prompts.chat
        if isinstance(prompt, str):
            return self._tokenizer.encode([prompt], chat)[0], ()
        return self._tokenizer.encode_continued([prompt[0]], [prompt[1]], chat, None)[0]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """For keys, which a stored run needs without the model. The model checks the lengths."""
        return Tokenizer(self.folder, context=sys.maxsize)
