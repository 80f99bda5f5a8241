"""What the model can be asked for, and how the store holds each answer."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

from causalcheck.engine.data.example import Example
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.metrics.metric import Likelihood
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.edits import Arm, SetFeatures
from causalcheck.engine.model.model import OVERFLOW, Generation, Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sampling import Sampling
from causalcheck.engine.model.tokenizer import Tokenizer
from causalcheck.engine.model.verbs import Stop
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.study.sections import Decoding

type Asked[Given] = Sequence[tuple[int, Given]]
"""For each request, the number of its arm and what it gives the model."""

FEATURES_A_SAVE = 4_000_000
STOPS = get_args(Stop)
GENERATION = struct.Struct("<BII")
"""Why it stopped, how often its edits fired, and how many tokens come before its text."""
LIKELIHOOD = struct.Struct("<dII")


class Verb[Given: Hashable, Result](ABC):
    """A way to run the model: generating, scoring, or a paper's own reading."""

    label: str
    gives = "results"
    rows_a_save = 4096
    key: str
    """A hash of all that decides a result, besides the model, the arm and the tokens."""

    @abstractmethod
    def compute(self, model: Model, arms: Sequence[Arm], asked: Asked[Given]) -> Iterable[bytes]:
        """In the order asked."""

    @abstractmethod
    def decode(self, data: bytes) -> Result: ...

    def given(self, example: Example, prompt: str) -> list[Given]:
        """For a task's verb, what to ask about an example when the model is run on `prompt`."""
        raise NotImplementedError

    def count(self, data: bytes) -> int:
        """The tokens that a result took to generate or score."""
        return 0

    def stream(
        self, model: Model, arms: Sequence[Arm], asked: Asked[Given], label: str | None
    ) -> Iterator[dict[int, bytes]]:
        """Results by their place in `asked`, in parts that bound memory and lost work."""
        with progress_bar(label, len(asked)) as bar:
            for part in _parts(arms, asked, self.rows_a_save):
                used = {arm: number for number, arm in enumerate({asked[i][0]: 0 for i in part})}
                rows = [(used[asked[place][0]], asked[place][1]) for place in part]
                yield dict(
                    zip(part, self.compute(model, [arms[a] for a in used], rows), strict=True)
                )
                bar.update(len(part))


class TextVerb[Given: Hashable, Result](Verb[Given, Result]):
    """A verb that is given text. Others are given tokens."""

    def __init__(self, chat: bool | Chat) -> None:
        self.chat = chat

    @abstractmethod
    def tokens(self, tokenizer: Tokenizer, given: Given) -> object:
        """What the model is given, for the key."""


class Request(NamedTuple):
    """One prompt under one arm. A large study makes a million of them."""

    verb: Verb[Any, Any]
    arm: Arm
    given: Hashable


class Generate(TextVerb[tuple[str, int], Generation]):
    """Given a prompt, and the number of a sample."""

    label, gives = "Generating", "outputs"

    def __init__(self, decoding: Decoding, chat: bool | Chat) -> None:
        super().__init__(chat)
        self._decoding = decoding
        self.key = digest("generate", decoding.model_dump(exclude={"samples"}))

    def given(self, example: Example, prompt: str) -> list[tuple[str, int]]:
        return [(prompt, example.sample)]

    def tokens(self, tokenizer: Tokenizer, given: tuple[str, int]) -> object:
        return tokenizer.encode([given[0]], self.chat)[0], given[1]

    def compute(
        self, model: Model, arms: Sequence[Arm], asked: Asked[tuple[str, int]]
    ) -> list[bytes]:
        parts = self.stream(model, arms, asked, None)
        return [data for _, data in sorted(each for part in parts for each in part.items())]

    def stream(
        self, model: Model, arms: Sequence[Arm], asked: Asked[tuple[str, int]], label: str | None
    ) -> Iterator[dict[int, bytes]]:
        """One batch, which gives each output as it finishes."""
        place = {prompt: i for i, prompt in enumerate({prompt: None for _, (prompt, _) in asked})}
        pairs, rules = [(arm, place[prompt]) for arm, (prompt, _) in asked], self._decoding
        sampling = (
            Sampling(rules.temperature, rules.top_p, rules.seed) if rules.temperature else None
        )
        how = rules.max_new_tokens, rules.repetition_penalty, self.chat, label, sampling
        for finished in model.stream(list(place), arms, pairs, *how, [n for _, (_, n) in asked]):
            yield {index: _encoded(each) for index, each in finished.items()}

    def decode(self, data: bytes) -> Generation:
        stop, fired, count = GENERATION.unpack_from(data)
        if STOPS[stop] == "non_finite":
            raise CausalcheckError(OVERFLOW)
        tokens = struct.unpack_from(f"<{count}i", data, GENERATION.size)
        return Generation(data[GENERATION.size + 4 * count :].decode(), tokens, fired, STOPS[stop])

    def count(self, data: bytes) -> int:
        return int(GENERATION.unpack_from(data)[2])


class Score(TextVerb[tuple[str, str], Likelihood]):
    """Given a prompt and an answer."""

    label, gives, key = "Scoring", "answers", "score"

    def given(self, example: Example, prompt: str) -> list[tuple[str, str]]:
        return [(prompt, answer) for answer in example.answers(self.chat)]

    def tokens(self, tokenizer: Tokenizer, given: tuple[str, str]) -> object:
        return tokenizer.encode_continued([given[0]], [given[1]], self.chat, None)[0]

    def compute(
        self, model: Model, arms: Sequence[Arm], asked: Asked[tuple[str, str]]
    ) -> Iterator[bytes]:
        pairs = list({pair: None for _, pair in asked})
        prompts, answers = zip(*pairs, strict=True)
        encoded = model.tokenizer.encode_continued(prompts, answers, self.chat, None)
        tokens = dict(zip(pairs, encoded, strict=True))
        rows = [Row(tokens[pair][0], arm, tokens[pair][1]) for arm, pair in asked]
        for each in model.score_rows(rows, arms):
            values = each.log_probabilities.tolist()
            yield LIKELIHOOD.pack(sum(values), len(values), each.fired)

    def decode(self, data: bytes) -> Likelihood:
        if not math.isfinite((found := Likelihood(*LIKELIHOOD.unpack(data))).log_probability):
            raise CausalcheckError(OVERFLOW)
        return found

    def count(self, data: bytes) -> int:
        return int(LIKELIHOOD.unpack(data)[1])


def _encoded(output: Generation) -> bytes:
    count = len(output.tokens)
    head = GENERATION.pack(STOPS.index(output.stop), output.fired, count)
    return head + struct.pack(f"<{count}i", *output.tokens) + output.text.encode()


def _parts(arms: Sequence[Arm], asked: Asked[Any], most: int) -> Iterator[list[int]]:
    """A prompt's arms stay side by side, to share its unedited run."""
    part: list[int] = []
    features = 0
    for place in sorted(range(len(asked)), key=lambda place: asked[place][1]):
        if len(part) == most or features > FEATURES_A_SAVE:
            yield part
            part, features = [], 0
        part.append(place)
        features += (
            len(arm.features) if isinstance(arm := arms[asked[place][0]], SetFeatures) else 0
        )
    yield part
