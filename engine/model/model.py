"""A language model that runs many arms over the same prompts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model import checks, comparisons, verbs
from causalcheck.engine.model.alignment import Alignment, Pairing
from causalcheck.engine.model.batch import Job
from causalcheck.engine.model.budget import Budget
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.model.edits import Arm, SiteEdit, edits_of, is_direct, is_frozen
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.memory import logit_rows
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sampling import Sampling
from causalcheck.engine.model.tokenizer import Text, Tokenizer, Tokens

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
    """The number of positions at which the arm's edits changed a value."""
    stop: verbs.Stop


class Model:
    """In each verb, `chat` sends a prompt as a user's message, and `progress` labels a bar.

    A `Chat` in place of True adds a system prompt, a prefilled answer or the template's options.
    """

    def __init__(self, folder: Path, hardware: Hardware, cache_gb: float | None = None) -> None:
        try:
            self.network = Network(folder, hardware)
        except torch.OutOfMemoryError:
            raise CausalcheckError(
                f"The model's weights do not fit on {hardware.kind} in {hardware.dtype_name}. "
                "Free the device, or use a smaller dtype."
            ) from None
        self.tokenizer = Tokenizer(folder, self.network.context)
        self.memory = Budget(self.network, cache_gb)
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
        """Loads a hub name or a folder. `cache_gb` bounds the memory beside the weights."""
        hardware = Hardware.choose(device, dtype)
        return cls(find_checkpoint(name, revision), hardware, cache_gb)

    def generate(
        self,
        prompts: Sequence[Text],
        arms: Sequence[Arm] = (None,),
        *,
        max_new_tokens: int = 64,
        repetition_penalty: float = 1.0,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        sample: int = 0,
        chat: bool | Chat = False,
        progress: str | None = None,
    ) -> list[list[Generation]]:
        """Continuations, as `out[arm][prompt]`: greedy at temperature 0, and drawn above it.

        The noise of a draw depends on `seed`, the prompt, the number `sample` and the position.
        """
        sampling = Sampling(temperature, top_p, seed)
        pairs = list(product(range(len(arms)), range(len(prompts))))
        done: dict[int, Generation] = {}
        how = max_new_tokens, repetition_penalty, chat, progress, sampling, [sample] * len(pairs)
        for finished in self.stream(prompts, arms, pairs, *how):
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
        chat: bool | Chat,
        progress: str | None,
        sampling: Sampling | None = None,
        samples: Sequence[int] | None = None,
    ) -> Iterator[dict[int, Generation]]:
        """Generates the given (arm, prompt) pairs, and yields them by index as they finish.

        `samples` gives each pair its sample's number. A pair may come once for each sample.
        """
        samples = [0] * len(pairs) if samples is None else samples
        checks.check_samples(samples, len(pairs))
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
        if any(is_direct(edits_of(arm)) for arm in arms):
            raise CausalcheckError(
                "A direct effect needs a clean run of the same tokens, and generated ones have "
                "none. Leave out direct=True, or score a continuation."
            )
        encoded = self.tokenizer.encode(prompts, chat, max_new_tokens)
        waiting = {
            index: Row(encoded[prompt], arm, sample=int(samples[index]))
            for index, (arm, prompt) in enumerate(pairs)
        }
        while waiting:
            with self.memory.attempt():
                indices = list(waiting)
                if self.memory.is_shrunk:  # a part at a time, for the batch to grow back after it
                    indices.sort(key=lambda index: waiting[index].prompt)
                    indices = indices[: (len(indices) + 1) // 2]
                pairing = Pairing([pairs[index][1] for index in indices], len(prompts), chat)
                job = self._job([waiting[index] for index in indices], arms, pairing)
                for running, rows in verbs.decode(
                    job, max_new_tokens, repetition_penalty, sampling or Sampling(), progress
                ):
                    self.largest_batch = max(self.largest_batch, running)
                    finished = {indices[row.index]: self._generation(row) for row in rows}
                    for index in finished:
                        del waiting[index]
                    if finished:
                        yield finished

    def score(
        self,
        prompts: Sequence[Text],
        continuations: Sequence[str],
        arms: Sequence[Arm] = (None,),
        *,
        max_tokens: int | None = None,
        chat: bool | Chat = False,
        progress: str | None = None,
    ) -> list[list[Tensor]]:
        """The log-probability of each token of each prompt's continuation, as `out[arm][prompt]`.

        Edits treat a continuation as they treat generated text. `max_tokens` scores its start only.
        """
        encoded = self.tokenizer.encode_continued(prompts, continuations, chat, max_tokens)
        rows, pairing = _crossed(encoded, arms, chat)
        scored = self._run(lambda job: verbs.score(job, progress), rows, arms, pairing)
        return _by_arm(_finite([each.log_probabilities for each in scored]), len(arms))

    def score_rows(
        self, rows: Sequence[Row], arms: Sequence[Arm], progress: str | None = None
    ) -> list[verbs.Scored]:
        """As `score`, for rows of tokens that each have their own arm."""
        return self._run(lambda job: verbs.score(job, progress), rows, arms)

    def logit_difference(
        self,
        prompts: Sequence[Text],
        right: Sequence[str],
        wrong: Sequence[str],
        arms: Sequence[Arm] = (None,),
        *,
        chat: bool | Chat = False,
        progress: str | None = None,
    ) -> list[list[float]]:
        """log P(right) - log P(wrong), as `out[arm][prompt]`, of answers as in `score`."""
        encoded = self.tokenizer.encode_answers(prompts, right, wrong, chat)
        rows, pairing = _crossed([each[:2] for each in encoded], arms, chat)
        others = [encoded[number][2] for number in pairing.numbers]
        return _values(self._differences(rows, others, arms, pairing, progress), len(arms))

    def difference_rows(
        self,
        rows: Sequence[Row],
        wrong: Sequence[Tokens],
        arms: Sequence[Arm],
        progress: str | None = None,
    ) -> list[tuple[float, int]]:
        """For rows that continue with the right answer: the logit difference, and `fired`."""
        return self._differences(rows, wrong, arms, _one_each(rows), progress)

    def kl_divergence(
        self,
        prompts: Sequence[Text],
        arms: Sequence[Arm],
        continuations: Sequence[str] | None = None,
        *,
        chat: bool | Chat = False,
        progress: str | None = None,
    ) -> list[list[float]]:
        """KL(unedited || edited) in nats, as `out[arm][prompt]`.

        It is that of the next token, or the mean over the tokens of a continuation.
        """
        encoded: list[tuple[Tokens, Tokens]] = (
            [(tokens, ()) for tokens in self.tokenizer.encode(prompts, chat)]
            if continuations is None
            else self.tokenizer.encode_continued(prompts, continuations, chat, None)
        )
        rows, pairing = _crossed(encoded, arms, chat)
        found = self._run(lambda job: verbs.divergences(job, progress), rows, arms, pairing)
        return _values(found, len(arms))

    def divergence_rows(
        self, rows: Sequence[Row], arms: Sequence[Arm], against: Sequence[Tokens] | None = None
    ) -> list[tuple[float, int]]:
        """For rows of tokens that each have their own arm: the KL divergence, and `fired`.

        `against` gives each row another prompt, whose unedited run it is set against.
        """
        return comparisons.divergences(self._run, rows, arms, against or ())

    @property
    def logit_rows(self) -> int:
        """The most states to give `next_token` at once."""
        return logit_rows(self.network, self.memory.bytes)

    @torch.inference_mode()
    def next_token(self, states: Tensor) -> Tensor:
        """From the states of `score_rows`, log-probabilities: [rows, vocabulary]."""
        logits, finite = self.network.logits(states.to(self.network.hardware.device))
        if not finite.all():
            raise CausalcheckError(OVERFLOW)
        return logits.sub_(verbs.log_normalizer(logits)[:, None])

    def gradients(self, row: Row, layers: Sequence[int], arm: Arm) -> dict[int, Tensor]:
        """Of a continuation's log-probability, by each layer's output: [tokens, width]."""
        return self._run(lambda job: verbs.gradients(job, layers), [row], [arm])

    def activations(
        self,
        prompts: Sequence[Text],
        layers: Sequence[int],
        positions: Literal["all"] | Sequence[int] = (-1,),
        arm: Arm = None,
        *,
        site: ReadPoint = "output",
        chat: bool | Chat = False,
        progress: str | None = None,
    ) -> dict[int, list[Tensor]]:
        """The fp32 output of each layer, as `out[layer][prompt]` of [positions, width].

        Positions index a prompt's tokens as they would a list. The last layer's output is read
        before the final norm. `site` names another point in the layer, such as an SAE's.
        """
        encoded = self.tokenizer.encode(prompts, chat)
        chosen = [range(len(tokens)) if positions == "all" else positions for tokens in encoded]
        for tokens, wanted in zip(encoded, chosen, strict=True):
            checks.check_positions(wanted, len(tokens))
        rows, pairing = _crossed([(tokens, ()) for tokens in encoded], [arm], chat)
        return self._read(rows, chosen, layers, [arm], progress, [site], pairing)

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
        return self._read(rows, positions, layers, arms, progress, sites, _one_each(rows))

    def check_fit(self, transcoders: Transcoders) -> None:
        checks.check_transcoders(self.network, transcoders)

    def _read(
        self,
        rows: Sequence[Row],
        positions: Sequence[Sequence[int]],
        layers: Sequence[int],
        arms: Sequence[Arm],
        progress: str | None,
        sites: Sequence[ReadPoint],
        pairing: Pairing,
    ) -> dict[int, list[Tensor]]:
        checks.check_reading(self.network, layers, sites)

        def residuals(job: Job) -> dict[int, list[Tensor]]:
            read = verbs.residuals(job, layers, positions, sites, progress) if layers else {}
            return {layer: _finite(read.pop(layer)) for layer in list(read)}

        return self._run(residuals, rows, arms, pairing)

    def _differences(
        self,
        rows: Sequence[Row],
        wrong: Sequence[Tokens],
        arms: Sequence[Arm],
        pairing: Pairing,
        progress: str | None,
    ) -> list[tuple[float, int]]:
        checks.check_answers(self.network, rows, wrong)
        return comparisons.differences(self._run, rows, wrong, arms, pairing, progress)

    def _run[T](
        self,
        verb: Callable[[Job], T],
        rows: Sequence[Row],
        arms: Sequence[Arm],
        pairing: Pairing | None = None,
    ) -> T:
        while True:
            with self.memory.attempt():
                return verb(self._job(rows, arms, pairing))

    def _job(self, rows: Sequence[Row], arms: Sequence[Arm], pairing: Pairing | None = None) -> Job:
        edits, alignment = [edits_of(arm) for arm in arms], None
        checks.check_job(self.network, rows, edits)
        if any(isinstance(edit, SiteEdit) for arm in edits for edit in arm):
            alignment = Alignment(rows, edits, pairing or _one_each(rows), self.tokenizer)
            checks.check_tokens(self.network, {p for mean in alignment.means.values for p in mean})
        return Job(self.network, rows, edits, self.tokenizer.bos, self.memory.bytes, alignment)

    def _generation(self, row: verbs.Decoded) -> Generation:
        spoken = row.tokens if row.stop == "length" else row.tokens[:-1]
        return Generation(self.tokenizer.decode(spoken), row.tokens, row.fired, row.stop)


def _one_each(rows: Sequence[Row]) -> Pairing:
    return Pairing(range(len(rows)), len(rows))


def _crossed(
    encoded: Sequence[tuple[Tokens, Tokens]], arms: Sequence[Arm], chat: bool | Chat
) -> tuple[list[Row], Pairing]:
    """Each prompt and its continuation under each arm, arm by arm."""
    rows = [Row(prompt, arm, rest) for arm in range(len(arms)) for prompt, rest in encoded]
    return rows, Pairing([*range(len(encoded))] * len(arms), len(encoded), chat)


def _values(results: list[tuple[float, int]], arms: int) -> list[list[float]]:
    if not all(math.isfinite(value) for value, _ in results):
        raise CausalcheckError(OVERFLOW)
    return _by_arm([value for value, _ in results], arms)


def _by_arm[T](results: list[T], arms: int) -> list[list[T]]:
    each = len(results) // max(arms, 1)
    return [results[arm * each : (arm + 1) * each] for arm in range(arms)]


def _finite(tensors: list[Tensor]) -> list[Tensor]:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise CausalcheckError(OVERFLOW)
    # A copy made outside inference mode, so that callers can train on it or change it.
    return [tensor.clone() for tensor in tensors]
