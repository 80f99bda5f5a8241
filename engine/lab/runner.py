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

Request = tuple[Arm, Sequence[str]]
"""An arm and its prompts."""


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
            source_digest("model/*.py", "features/direction.py", "features/edits.py"),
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
            for index, (arm, prompts) in enumerate(requests)
            for key, prompt in zip(self._keys(arm, prompts), prompts, strict=True)
        }
        stored = self.store.get(wanted)
        return {key: work for key, work in wanted.items() if key not in stored}

    def generate(self, requests: Sequence[Request], task: str = "Generating") -> None:
        """Runs all that is missing in one batch, and stores each row as it finishes."""
        with self.store.exclusive(digest(self.identity, prompts) for _, prompts in requests):
            if not (missing := self.missing(requests)):
                return
            # Requests for one arm become one arm, so that its rows can share what they agree on.
            contents = [describe(arm) for arm, _ in requests]
            arm_of = [contents.index(content) for content in contents]
            keys, decoding = list(missing), self.study.decoding
            prompts = {prompt: None for _, prompt in missing.values()}
            place = {prompt: index for index, prompt in enumerate(prompts)}
            for finished in self.model.stream(
                list(prompts),
                [arm for arm, _ in requests],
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

    def outputs(self, arm: Arm, prompts: Sequence[str]) -> list[Generation]:
        self.generate([(arm, prompts)])
        keys = self._keys(arm, prompts)
        stored = self.store.get(keys)
        rows = (json.loads(stored[key]) for key in keys)
        outputs = [Generation(text, tuple(tokens), *rest) for text, tokens, *rest in rows]
        if any(output.stop == "non_finite" for output in outputs):
            raise CausalcheckError(OVERFLOW)
        return outputs

    def _keys(self, arm: Arm, prompts: Sequence[str]) -> list[str]:
        decoding = self.study.decoding.model_dump()
        common = digest(
            "generation", self.identity, describe(arm), decoding, self.study.prompts.chat
        )
        return [digest(common, prompt) for prompt in prompts]
