"""A study's model behind the result store: what is stored is never generated again."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.edits import Arm, describe
from causalcheck.engine.model.checkpoint import checkpoint_files
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.model import OVERFLOW, Generation, Model
from causalcheck.engine.store import Store
from causalcheck.engine.study.schema import Study

Request = tuple[str, Arm, Sequence[str]]
"""A setting, an arm, and some of that setting's prompts."""


class Runner:
    def __init__(self, study: Study, store: Store, folder: Path, show_progress: bool) -> None:
        self.study, self.store, self.folder = study, store, folder
        self._show_progress = show_progress
        self.hardware = Hardware.choose(study.model.device, study.model.dtype)
        self.files_sha256 = digest(
            {path.name: store.file_digest(path) for path in checkpoint_files(folder)}
        )
        self.identity = digest(
            self.files_sha256,
            self.hardware.dtype_name,
            self.hardware.kind,
            [version(name) for name in ("torch", "transformers", "tokenizers")],
            source_digest(
                "model/*.py", "features/direction.py", "features/edits.py", "features/transcoder.py"
            ),
        )
        self.generated_tokens = 0

    @cached_property
    def model(self) -> Model:
        return Model(self.folder, self.hardware, self.study.model.cache_gb)

    @property
    def is_loaded(self) -> bool:
        return "model" in vars(self)

    def label(self, text: str) -> str | None:
        return text if self._show_progress else None

    def missing(self, requests: Sequence[Request]) -> dict[str, tuple[int, str]]:
        """By key, the request and prompt of each generation that is not stored."""
        wanted = {
            key: (index, prompt)
            for index, (_, arm, prompts) in enumerate(requests)
            for key, prompt in zip(self._keys(arm, prompts), prompts, strict=True)
        }
        stored = self.store.get(wanted)
        return {key: work for key, work in wanted.items() if key not in stored}

    def generate(self, requests: Sequence[Request], task: str = "Generating") -> None:
        """Runs all that is missing in one batch, and stores each row as it finishes."""
        with self.store.exclusive(digest(self.identity, setting) for setting, _, _ in requests):
            if not (missing := self.missing(requests)):
                return
            # Requests for one arm become one arm, so that its rows can share what they agree on.
            first: dict[str, int] = {}
            arm_of = [first.setdefault(digest(describe(r[1])), i) for i, r in enumerate(requests)]
            # Each edited layer costs the batch a stage, so arms that are all stored stay out.
            used = {arm_of[request] for request, _ in missing.values()}
            keys, decoding = list(missing), self.study.decoding
            prompts = {prompt: None for _, prompt in missing.values()}
            place = {prompt: index for index, prompt in enumerate(prompts)}
            for finished in self.model.stream(
                list(prompts),
                [arm if i in used else None for i, (_, arm, _) in enumerate(requests)],
                [(arm_of[request], place[prompt]) for request, prompt in missing.values()],
                decoding.max_new_tokens,
                decoding.repetition_penalty,
                self.study.prompts.chat,
                self.label(f"{task} ({len(missing):,} outputs)"),
            ):
                self.store.put(
                    {keys[i]: json.dumps(astuple(g)).encode() for i, g in finished.items()}
                )
                self.generated_tokens += sum(len(g.tokens) for g in finished.values())

    def stored(self, request: Request) -> list[Generation]:
        """A request's rows, generated first if some are missing."""
        keys = self._keys(*request[1:])
        if len(stored := self.store.get(keys)) < len(set(keys)):
            self.generate([request])
            stored = self.store.get(keys)
        rows = (json.loads(stored[key]) for key in keys)
        return [Generation(text, tuple(tokens), *rest) for text, tokens, *rest in rows]

    def outputs(self, request: Request) -> list[Generation]:
        """As `stored`, but an overflow is an error."""
        outputs = self.stored(request)
        if any(output.stop == "non_finite" for output in outputs):
            raise CausalcheckError(OVERFLOW)
        return outputs

    def _keys(self, arm: Arm, prompts: Sequence[str]) -> list[str]:
        decoding = self.study.decoding.model_dump()
        common = digest(
            "generation", self.identity, describe(arm), decoding, self.study.prompts.chat
        )
        return [digest(common, prompt) for prompt in prompts]
