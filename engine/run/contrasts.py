"""The verbs that set one thing against another: two answers, or two distributions."""

import math
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap

from causalcheck.engine.data.example import Example
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.edits import Arm
from causalcheck.engine.model.model import OVERFLOW, Model
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens
from causalcheck.engine.run.requests import Asked, TextVerb

READING = struct.Struct("<dI")
Texts = tuple[str, str, str]


@dataclass(frozen=True)
class Reading:
    value: float
    fired: int


class Contrast(TextVerb[Texts, Reading]):
    label, gives = "Scoring", "prompts"
    rows_a_save = 65_536  # each part runs its prompts and their counterfactuals again

    def decode(self, data: bytes) -> Reading:
        if not math.isfinite((found := Reading(*READING.unpack(data))).value):
            raise CausalcheckError(OVERFLOW)
        return found

    def count(self, data: bytes) -> int:
        return 1

    def _rows(self, model: Model, asked: Asked[Texts]) -> tuple[list[Row], list[Tokens]]:
        """The rows to run, and the tokens that each is set against."""
        tokens = {given: self.tokens(model.tokenizer, given) for given in {g for _, g in asked}}
        rows = [Row(tokens[given][0], arm, tokens[given][1]) for arm, given in asked]
        return rows, [tokens[given][2] for _, given in asked]

    @abstractmethod
    def tokens(self, tokenizer: Tokenizer, given: Texts) -> tuple[Tokens, Tokens, Tokens]: ...


class Difference(Contrast):
    """Given a prompt, its right answer and its wrong one."""

    key = "difference"

    def given(self, example: Example, prompt: str) -> list[Texts]:
        right, wrong = example.answers(self.chat)
        return [(prompt, right, wrong)]

    def tokens(self, tokenizer: Tokenizer, given: Texts) -> tuple[Tokens, Tokens, Tokens]:
        prompt, right, wrong = given
        return tokenizer.encode_answers([prompt], [right], [wrong], self.chat)[0]

    def compute(self, model: Model, arms: Sequence[Arm], asked: Asked[Texts]) -> Iterator[bytes]:
        return starmap(READING.pack, model.difference_rows(*self._rows(model, asked), arms))


class Divergence(Contrast):
    """Given a prompt, any continuation, and the prompt whose unedited run it is set against."""

    key = "divergence"

    def given(self, example: Example, prompt: str) -> list[Texts]:
        return [(prompt, example.answer(self.chat) if example.reference else "", example.prompt)]

    def tokens(self, tokenizer: Tokenizer, given: Texts) -> tuple[Tokens, Tokens, Tokens]:
        prompt, answer, own = given
        if not answer:
            run, unedited = tokenizer.encode([prompt, own], self.chat)
            return run, (), unedited
        (run, rest), (unedited, _) = tokenizer.encode_continued(
            [prompt, own], [answer] * 2, self.chat, None
        )
        return run, rest, unedited

    def compute(self, model: Model, arms: Sequence[Arm], asked: Asked[Texts]) -> Iterator[bytes]:
        rows, unedited = self._rows(model, asked)
        return starmap(READING.pack, model.divergence_rows(rows, arms, against=unedited))
