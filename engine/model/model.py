"""A language model that runs many arms over the same prompts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal, Self, TypeVar

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model import verbs
from causalcheck.engine.model.batch import Job
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import Arm, Edit, SetFeatures, edits_of, is_frozen
from causalcheck.engine.model.hardware import GIB, Hardware
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Text, Tokenizer

T = TypeVar("T")

SMALLEST_CACHE = 2**24
OVERFLOW = (
    "The model gave non-finite values, so nothing can be measured. "
    "Use the dtype bfloat16 or float32, or a smaller edit."
)


@dataclass(frozen=True)
class Generation:
    text: str
    tokens: tuple[int, ...]
    """The new tokens, with the end token if one came."""
    fired: int
    """The number of positions at which the arm's edits changed the residual stream."""
    stop: verbs.Stop


class Model:
    """In each verb, `chat` sends a prompt as a user's message, and `progress` labels a bar."""

    def __init__(self, folder: Path, hardware: Hardware, cache_gb: float | None = None) -> None:
        try:
            self.network = Network(folder, hardware)
        except torch.OutOfMemoryError:
            raise CausalcheckError(
                f"The model's weights do not fit on {hardware.kind} in {hardware.dtype_name}. "
                "Free the device, or use a smaller dtype."
            ) from None
        self.tokenizer = Tokenizer(folder, self.network.context)
        automatic = hardware.cache_bytes(self.network.weight_bytes)
        self.cache_bytes = automatic if cache_gb is None else int(cache_gb * GIB)
        self.largest_batch = 0
        """The most rows that have been generated together."""

    @classmethod
    def load(
        cls,
        name: str | Path,
        dtype: str | torch.dtype = "auto",
        device: str | torch.device = "auto",
        *,
        revision: str | None = None,
        cache_gb: float | None = None,
    ) -> Self:
        """Loads a hub name or a folder. `cache_gb` bounds keys and values, and so the batch."""
        hardware = Hardware.choose(device, dtype)
        return cls(find_checkpoint(name, revision), hardware, cache_gb)

    def generate(
        self,
        prompts: Sequence[Text],
        arms: Sequence[Arm] = (None,),
        *,
        max_new_tokens: int = 64,
        repetition_penalty: float = 1.0,
        chat: bool = False,
        progress: str | None = None,
    ) -> list[list[Generation]]:
        """Greedy continuations, as `out[arm][prompt]`."""
        pairs = list(product(range(len(arms)), range(len(prompts))))
        done: dict[int, Generation] = {}
        for finished in self.stream(
            prompts, arms, pairs, max_new_tokens, repetition_penalty, chat, progress
        ):
            if any(generation.stop == "non_finite" for generation in finished.values()):
                raise CausalcheckError(OVERFLOW)
            done |= finished
        return _by_arm([done[index] for index in range(len(pairs))], len(arms))

    def stream(
        self,
        prompts: Sequence[Text],
        arms: Sequence[Arm],
        pairs: Sequence[tuple[int, int]],
        max_new_tokens: int,
        repetition_penalty: float,
        chat: bool,
        progress: str | None,
    ) -> Iterator[dict[int, Generation]]:
        """Generates the given (arm, prompt) pairs, and yields them by index as they finish."""
        if max_new_tokens < 1 or not 0 < repetition_penalty < math.inf:
            raise CausalcheckError(
                f"max_new_tokens is {max_new_tokens} and repetition_penalty is "
                f"{repetition_penalty}. Both must be above zero."
            )
        if any(is_frozen(edits_of(arm)) for arm in arms):
            raise CausalcheckError(
                "Frozen attention needs a clean run of the same tokens, and generated ones have "
                "none. Give SetFeatures frozen=False, or score a continuation."
            )
        encoded = self.tokenizer.encode(prompts, chat, max_new_tokens)
        waiting = {index: Row(encoded[prompt], arm) for index, (arm, prompt) in enumerate(pairs)}
        while True:
            with self._shrinking():
                indices, job = list(waiting), self._job(list(waiting.values()), arms)
                for running, rows in verbs.decode(
                    job, max_new_tokens, repetition_penalty, progress
                ):
                    self.largest_batch = max(self.largest_batch, running)
                    finished = {indices[row.index]: self._generation(row) for row in rows}
                    for index in finished:
                        del waiting[index]
                    if finished:
                        yield finished
                return

    def score(
        self,
        prompts: Sequence[Text],
        continuations: Sequence[str],
        arms: Sequence[Arm] = (None,),
        *,
        max_tokens: int | None = None,
        chat: bool = False,
        progress: str | None = None,
    ) -> list[list[Tensor]]:
        """The log-probability of each token of each prompt's continuation, as `out[arm][prompt]`.

        Edits treat a continuation as they treat generated text. `max_tokens` scores its start only.
        """
        encoded = self.tokenizer.encode_continued(prompts, continuations, chat, max_tokens)
        rows = [Row(prompt, arm, rest) for arm in range(len(arms)) for prompt, rest in encoded]
        scores = [scored.log_probabilities for scored in self.score_rows(rows, arms, progress)]
        return _by_arm(_finite(scores), len(arms))

    def score_rows(
        self, rows: Sequence[Row], arms: Sequence[Arm], progress: str | None = None
    ) -> list[verbs.Scored]:
        """As `score`, for rows of tokens that each have their own arm."""
        while True:
            with self._shrinking():
                return verbs.score(self._job(rows, arms), progress)

    @torch.inference_mode()
    def next_token(self, states: Tensor) -> Tensor:
        """From the states of `score_rows`, log-probabilities: [rows, vocabulary]."""
        logits, finite = self.network.logits(states.to(self.network.hardware.device))
        if not finite.all():
            raise CausalcheckError(OVERFLOW)
        return logits.log_softmax(-1)

    def gradients(self, row: Row, layers: Sequence[int], arm: Arm) -> dict[int, Tensor]:
        """Of a continuation's log-probability, by each layer's output: [tokens, width]."""
        return verbs.gradients(self._job([row], [arm]), layers)

    def activations(
        self,
        prompts: Sequence[Text],
        layers: Sequence[int],
        positions: Literal["all"] | Sequence[int] = (-1,),
        arm: Arm = None,
        *,
        chat: bool = False,
        progress: str | None = None,
    ) -> dict[int, list[Tensor]]:
        """The fp32 output of each layer, as `out[layer][prompt]` of [positions, width].

        Positions index a prompt's tokens as they would a list. The last layer's output is read
        before the final norm.
        """
        encoded = self.tokenizer.encode(prompts, chat)
        chosen = [range(len(tokens)) if positions == "all" else positions for tokens in encoded]
        for tokens, wanted in zip(encoded, chosen, strict=True):
            if outside := [p for p in wanted if not -len(tokens) <= p < len(tokens)]:
                raise CausalcheckError(
                    f"Position {outside[0]} lies outside a prompt of {len(tokens)} tokens. "
                    "Choose positions that every prompt has."
                )
        return self.read([Row(tokens, 0) for tokens in encoded], chosen, layers, [arm], progress)

    def read(
        self,
        rows: Sequence[Row],
        positions: Sequence[Sequence[int]],
        layers: Sequence[int],
        arms: Sequence[Arm] = (None,),
        progress: str | None = None,
        sites: Sequence[ReadPoint] = ("output",),
    ) -> dict[int, list[Tensor]]:
        """As `activations`, for rows of tokens that each have their own arm and positions."""
        for layer in layers:
            self._check_layer(layer, "The activations")
        while True:
            with self._shrinking():
                job = self._job(rows, arms)
                read = verbs.residuals(job, layers, positions, sites, progress) if layers else {}
                return {layer: _finite(read.pop(layer)) for layer in list(read)}

    def check_fit(self, transcoders: Transcoders) -> None:
        for layer, transcoder in transcoders.items():
            self._check_feature(layer, transcoder.width, "A transcoder")

    @contextmanager
    def _shrinking(self) -> Iterator[None]:
        """Swallows running out of device memory, and halves the batch for the next try."""
        try:
            yield
        except torch.OutOfMemoryError:
            if self.cache_bytes < SMALLEST_CACHE:
                raise CausalcheckError(
                    "The device runs out of memory even on a small batch. Free it, shorten the "
                    "prompts, or use model.dtype=bfloat16."
                ) from None
            self.cache_bytes //= 2

    def _job(self, rows: Sequence[Row], arms: Sequence[Arm]) -> Job:
        edits = [edits_of(arm) for arm in arms]
        for feature in (e.feature for arm in edits for e in arm if isinstance(e, Edit)):
            self._check_feature(feature.layer, len(feature.read), f"'{feature.name}'")
        sets = [[edit for edit in arm if isinstance(edit, SetFeatures)] for arm in edits]
        if any(len(arm) > 1 for arm in sets):
            raise CausalcheckError("An arm has two SetFeatures. List their features in one.")
        for transcoders in {id(e.transcoders): e.transcoders for arm in sets for e in arm}.values():
            self.check_fit(transcoders)
        reach = [arm[0].features.position.max(initial=0) if arm else 0 for arm in sets]
        for row in rows:
            if reach[row.arm] >= len(row.prompt):
                raise CausalcheckError(
                    f"A feature is set at position {reach[row.arm]} of a prompt of "
                    f"{len(row.prompt)} tokens. Leave out the features that lie past its end."
                )
        return Job(self.network, rows, edits, self.tokenizer.bos, self.cache_bytes)

    def _check_feature(self, layer: int, width: int, name: str) -> None:
        self._check_layer(layer, name)
        if width != self.network.width:
            raise CausalcheckError(
                f"{name} has width {width}, but the model's width is {self.network.width}. "
                "Use a feature made for this model."
            )

    def _check_layer(self, layer: int, user: str) -> None:
        depth = self.network.depth
        if not 0 <= layer < depth:
            raise CausalcheckError(
                f"{user} would need layer {layer}, but the model has {depth} layers. "
                f"Choose one from 0 to {depth - 1}."
            )

    def _generation(self, row: verbs.Decoded) -> Generation:
        spoken = row.tokens if row.stop == "length" else row.tokens[:-1]
        return Generation(self.tokenizer.decode(spoken), row.tokens, row.fired, row.stop)


def _by_arm(results: list[T], arms: int) -> list[list[T]]:
    each = len(results) // max(arms, 1)
    return [results[arm * each : (arm + 1) * each] for arm in range(arms)]


def _finite(tensors: list[Tensor]) -> list[Tensor]:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise CausalcheckError(OVERFLOW)
    # A copy made outside inference mode, so that callers can train on it or change it.
    return [tensor.clone() for tensor in tensors]
