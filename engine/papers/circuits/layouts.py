"""Where a template's fields lie among a prompt's tokens, and whether two prompts line up."""

from dataclasses import dataclass
from typing import cast

from causalcheck.engine.data.example import Example
from causalcheck.engine.data.languages import column_key
from causalcheck.engine.data.messages import messages_in
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.edits import NAMED_POSITIONS, At
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens


@dataclass(frozen=True)
class Layout:
    example: Example
    tokens: Tokens
    fields: tuple[tuple[str, range], ...]
    """Each field's tokens."""

    @classmethod
    def of(
        cls, example: Example, tokenizer: Tokenizer, chat: bool | Chat, is_scored: bool
    ) -> Layout:
        if messages_in(example.prompt):  # they fill the whole template, so no field can be found
            return cls(example, tokenizer.encode([example.prompt], chat)[0], ())
        tokens, spans = tokenizer.locate(example.prompt, "", chat)
        if is_scored and example.reference:  # a space at the prompt's end then goes with the answer
            [(tokens, _)] = tokenizer.encode_continued(
                [example.prompt], [example.answer(chat)], chat, None
            )
        fields = []
        for name, text in example.fields:
            inside = [
                i
                for i, s in enumerate(spans[: len(tokens)])
                if s.stop > text.start and s.start < text.stop
            ]
            fields.append((name, range(inside[0], inside[-1] + 1) if inside else range(0)))
        return cls(example, tokens, tuple(fields))

    def position(self, at: str | list[int]) -> At | list[int]:
        """As an edit takes it."""
        if at in NAMED_POSITIONS:
            return cast(At, at)
        indices = self.indices(at)
        return at if isinstance(at, list) and counts_from_the_end(at) else indices

    def indices(self, at: str | list[int]) -> list[int]:
        """From 0."""
        count = len(self.tokens)
        if isinstance(at, list):
            found = [index + count * (index < 0) for index in at]
        elif at in NAMED_POSITIONS:
            found = list(range(count)) if at == "all_positions" else [count - 1]
        else:
            found = self._of_a_field(at)
        if not found or not all(0 <= index < count for index in found):
            raise CausalcheckError(
                f"{self._row} has {count} tokens, and none at the position {at}. Choose one that "
                "every prompt has."
            )
        return found

    def lines_up_with(self, other: Layout) -> bool:
        """Fields correspond by their order, since a counterfactual may name other columns."""
        ours, theirs = ([tokens for _, tokens in each.fields] for each in (self, other))
        return len(self.tokens) == len(other.tokens) and (
            len(ours) != len(theirs) or ours == theirs
        )

    def check_lines_up(self, other: Layout) -> None:
        if self.lines_up_with(other):
            return
        cause = f"they have {len(self.tokens)} and {len(other.tokens)} tokens"
        for (name, ours), (_, theirs) in zip(self.fields, other.fields, strict=False):
            if len(ours) != len(theirs):
                cause = f"{{{name}}} has {len(ours)} tokens in one and {len(theirs)} in the other"
                break
        raise CausalcheckError(
            f"{self._row} does not line up with its counterfactual: {cause} "
            f"({self.example.prompt!r} and {other.example.prompt!r}). Use words of equal length "
            "in tokens, remove the row, or edit at last_prompt_token."
        )

    @property
    def _row(self) -> str:
        return f"Row {self.example.id} of {self.example.setting}"

    def _of_a_field(self, at: str) -> list[int]:
        name, plus, offset = (part.strip() for part in at.rpartition("+"))
        name, offset = (name, offset) if plus and offset.isdecimal() else (at, "")
        if not (places := [tokens for field, tokens in self.fields if field == column_key(name)]):
            known = dict.fromkeys([*NAMED_POSITIONS, *(field for field, _ in self.fields)])
            raise CausalcheckError(f"{self._row} has no position '{name}'. {suggest(name, known)}")
        if offset:
            return [tokens[-1] + int(offset) for tokens in places if tokens]
        return [index for tokens in places for index in tokens]


def counts_from_the_end(at: At | list[int]) -> bool:
    """Such positions line up in prompts of any lengths."""
    return max(at) < 0 if isinstance(at, list) else at != "all_positions"
