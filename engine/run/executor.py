"""A study's model behind the result store. Every request of every claim comes through here."""

import gc
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from causalcheck.engine.data.messages import MARK
from causalcheck.engine.digest import digest, row_key, source_digest
from causalcheck.engine.model.checkpoint import checkpoint_files
from causalcheck.engine.model.edits import Arm, describe
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.model import Model
from causalcheck.engine.model.tokenizer import Tokenizer
from causalcheck.engine.run.requests import Generate, Request, TextVerb, Verb
from causalcheck.engine.store import Store
from causalcheck.engine.study.sections import ModelSection

LOOKED_UP_AT_ONCE = 20_000
NUMERICAL_CODE = (
    "model/**/*.py",
    "padding.py",
    "run/contrasts.py",
    "run/executor.py",
    "run/requests.py",
    "features/direction.py",
    "features/transcoder.py",
)


class Executor:
    def __init__(self, keys: ModelSection, store: Store, folder: Path, show_progress: bool) -> None:
        self._cache_gb, self.folder, self._show_progress = keys.cache_gb, folder, show_progress
        self.hardware = hardware = Hardware.choose(keys.device, keys.dtype)
        self.files_sha256 = digest(
            {path.name: store.file_digest(path) for path in checkpoint_files(folder)}
        )
        self.identity = digest(
            [self.files_sha256, hardware.dtype_name, hardware.kind, hardware.libraries],
            [version(name) for name in ("torch", "transformers", "tokenizers")],
            source_digest(*NUMERICAL_CODE),
        )
        label = f"outputs of {keys.name}, {hardware.dtype_name}, {hardware.kind}"
        self.store = store.shelf(self.identity, label)
        self.generated_tokens = self.rechecked = self.changed_on_recheck = 0
        self._sizes = 0, 0
        self._token_digests: dict[Verb[Any, Any], dict[Hashable, str]] = {}

    @cached_property
    def model(self) -> Model:
        return Model(self.folder, self.hardware, self._cache_gb)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """For keys, which a stored run needs without the model. The model checks the lengths."""
        return Tokenizer(self.folder, context=sys.maxsize)

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """The most rows that ran together, and the bytes allowed for them."""
        return (
            (self.model.largest_batch, self.model.memory.bytes) if self.is_loaded else self._sizes
        )

    def release(self) -> None:
        """Makes room for another model. This one loads again if it is needed."""
        self._sizes = self.batch_sizes
        if vars(self).pop("model", None):
            gc.collect()

    @property
    def is_loaded(self) -> bool:
        return "model" in vars(self)

    def label(self, text: str) -> str | None:
        return text if self._show_progress else None

    def results(self, requests: Sequence[Request], setting: str, label: str = "") -> list[Any]:
        """From the store, after running whichever it lacks."""
        keys = self.keys(requests)
        if len(stored := self.store.get(keys)) < len(set(keys)):
            self.run(requests, [setting], label)
            stored = self.store.get(keys)
        return [each.verb.decode(stored[key]) for each, key in zip(requests, keys, strict=True)]

    def run(self, requests: Iterable[Request], settings: Iterable[str], label: str = "") -> None:
        """Runs all that is missing together, and stores results as they come.

        One process at a time works on a setting, so none is run twice.
        """
        with self.store.exclusive(digest(self.identity, setting) for setting in settings):
            for verb, finished in self._computed(self.missing(requests), label):
                self.store.put(finished)
                self.generated_tokens += sum(map(verb.count, finished.values()))

    def anew(self, requests: Sequence[Request]) -> list[Any]:
        """From the model itself, whatever the store holds."""
        keys = self.keys(requests)
        parts = self._computed(dict(zip(keys, requests, strict=True)), "Running some again")
        found = {key: verb.decode(data) for verb, part in parts for key, data in part.items()}
        return [found[key] for key in keys]

    def recheck(self, requests: Iterable[Request], count: int) -> None:
        """A sham arm: generates a few stored outputs again, in a batch of their own."""
        outputs = [request for request in requests if isinstance(request.verb, Generate)]
        distinct = dict(zip(self.keys(outputs), outputs, strict=True))
        chosen = dict(list(distinct.items())[:: max(1, len(distinct) // count)][:count])
        stored = self.store.get(chosen)
        for _, finished in self._computed(chosen, "Generating some again"):
            self.rechecked += len(finished)
            self.changed_on_recheck += sum(data != stored[key] for key, data in finished.items())

    def missing(self, requests: Iterable[Request]) -> dict[str, Request]:
        missing, waiting = dict[str, Request](), iter(requests)
        while some := list(islice(waiting, LOOKED_UP_AT_ONCE)):
            wanted = dict(zip(self.keys(some), some, strict=True))
            lacking = self.store.lacking(wanted)
            missing |= {key: each for key, each in wanted.items() if key in lacking}
        return missing

    def keys(self, requests: Iterable[Request]) -> list[str]:
        requests = list(requests)
        for verb, alike in groupby(requests, lambda each: each.verb):
            digests = self._token_digests.setdefault(verb, {})
            if new := [*{each.given: None for each in alike if each.given not in digests}]:
                digests.update(zip(new, self._digests_of_tokens(verb, new), strict=True))
        keys = []
        for (verb, _), alike in groupby(requests, lambda each: (each.verb, id(each.arm))):
            _, arms, given = zip(*alike, strict=True)
            common = digest(verb.key, self.identity, describe(arms[0]))
            digests = self._token_digests[verb]
            keys += [row_key(common, digests[each]) for each in given]
        return keys

    def _digests_of_tokens(self, verb: Verb[Any, Any], given: list[Hashable]) -> list[str]:
        """They are stored, since loading the tokenizer would be half of a stored run's time."""
        if not isinstance(verb, TextVerb):
            return list(map(digest, given))

        def tokenize() -> bytes:
            return " ".join(digest(verb.tokens(self.tokenizer, each)) for each in given).encode()

        # A chat template is a program, whose output no key can vouch for.
        if verb.chat or MARK in str(given):
            return tokenize().decode().split()
        key = digest("tokens", self._tokenizing, verb.key, given)
        return self.store.once(key, tokenize).decode().split()

    @cached_property
    def _tokenizing(self) -> str:
        return digest(self.identity, source_digest("data/*.py"))

    def _computed(
        self, requests: Mapping[str, Request], label: str
    ) -> Iterator[tuple[Verb[Any, Any], dict[str, bytes]]]:
        for verb in {request.verb: None for request in requests.values()}:
            keys = [key for key, request in requests.items() if request.verb is verb]
            # A key starts with its arm's hash. Equal arms become one, to share what they agree on.
            arms: dict[str, Arm] = {key[:32]: requests[key].arm for key in keys}
            numbers = {name: number for number, name in enumerate(arms)}
            asked = [(numbers[key[:32]], requests[key].given) for key in keys]
            name = label or verb.label
            bar = self.label(f"{name} ({len(keys):,} {verb.gives})") if name else None
            for finished in verb.stream(self.model, list(arms.values()), asked, bar):
                yield verb, {keys[place]: data for place, data in finished.items()}
