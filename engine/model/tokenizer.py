"""Text to tokens and back, within the model's context."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from causalcheck.engine.data.messages import messages_in
from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.model.chat import Chat, Message
from causalcheck.engine.model.checkpoint import tokenizer_folder
from causalcheck.engine.model.template import MARK, ChatTemplate

Tokens = tuple[int, ...]
Text = str | Sequence[Mapping[str, str]]
"""A prompt: plain text, or chat messages with a role and a content each."""
MOST_CHARACTERS = 1_000_000
PLAIN = Chat()


class Tokenizer:
    def __init__(self, folder: Path, context: int) -> None:
        from transformers import AutoTokenizer

        folder = tokenizer_folder(folder)
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        except Exception as error:  # Transformers passes on whatever its readers raise
            raise CausalcheckError(
                f"Could not load a tokenizer from {folder}: {first_line(error)}. "
                "Save the model's tokenizer beside its weights."
            ) from error
        self._context = context
        self.bos: int | None = self._tokenizer.bos_token_id
        self.template = ChatTemplate(self._tokenizer) if self._tokenizer.chat_template else None

    def encode(
        self, prompts: Sequence[Text], chat: bool | Chat, new_tokens: int = 0
    ) -> list[Tokens]:
        """Each prompt's tokens, checked to leave room for `new_tokens`."""
        if isinstance(prompts, str):
            raise CausalcheckError("Give a list of prompts, not one string.")
        encoded = [self._tokens(*self._rendered(prompt, chat)) for prompt in prompts]
        for prompt, tokens in zip(prompts, encoded, strict=True):
            self._check_fits(prompt, tokens, new_tokens)
        return encoded

    def tokens_of(self, prompt: Text | Tokens, chat: bool | Chat) -> Tokens:
        """A prompt's tokens. A tuple is taken to be those already."""
        if isinstance(prompt, tuple) and prompt and isinstance(prompt[0], int):
            return prompt
        return self.encode([cast(Text, prompt)], chat)[0]

    def encode_continued(
        self,
        prompts: Sequence[Text],
        continuations: Sequence[str],
        chat: bool | Chat,
        most: int | None,
    ) -> list[tuple[Tokens, Tokens]]:
        """Each prompt's tokens, and at most `most` of its continuation's, encoded in context."""
        if len(prompts) != len(continuations):
            raise CausalcheckError(
                f"There are {len(prompts)} prompts and {len(continuations)} continuations. "
                "Give one continuation for each prompt."
            )
        pairs = []
        for prompt, tokens, text in zip(
            prompts, self.encode(prompts, chat), continuations, strict=True
        ):
            tokens, rest = self._parted(tokens, prompt, text, chat)
            if not (rest := rest[:most]):
                raise CausalcheckError(
                    f"The continuation of {_start_of(prompt)} is empty. Give text."
                )
            self._check_fits(prompt, tokens, len(rest))
            pairs.append((tokens, rest))
        return pairs

    def encode_answers(
        self, prompts: Sequence[Text], right: Sequence[str], wrong: Sequence[str], chat: bool | Chat
    ) -> list[tuple[Tokens, Tokens, Tokens]]:
        """Each prompt's tokens, and those of its two answers."""
        if isinstance(right, str) or isinstance(wrong, str):
            raise CausalcheckError("Give lists of right and wrong answers, one for each prompt.")
        each = (self.encode_continued(prompts, answers, chat, None) for answers in (right, wrong))
        encoded = []
        for (prompt, first), (other, second) in zip(*each, strict=True):
            # One answer may take the prompt's last space into its token, and the other not.
            cut = min(len(prompt), len(other))
            encoded.append((prompt[:cut], prompt[cut:] + first, other[cut:] + second))
        return encoded

    def locate(
        self, prompt: str, continuation: str, chat: bool | Chat
    ) -> tuple[Tokens, list[range]]:
        """The tokens of both, and the characters of each, counted from the prompt's start."""
        text, special = self._rendered(prompt, chat)
        encoded = self._with_offsets(text + continuation, special)
        self._check_fits(prompt, encoded.input_ids, 0)
        # A chat template may trim the message, and what follows it may hold the same words.
        after = self._rendered(MARK, chat)[0].partition(MARK)[2]
        start = text.removesuffix(after).rindex(prompt.strip()) - prompt.index(prompt.strip())
        spans = [range(first - start, end - start) for first, end in encoded.offset_mapping]
        return tuple(encoded.input_ids), spans

    def decode(self, tokens: Sequence[int], *, special: bool = False) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=not special))

    def vocabulary(self) -> list[str]:
        """Each token's text. Special tokens have none, and part of a character is U+FFFD."""
        tokens = [[token] for token in range(len(self._tokenizer))]
        return list(
            self._tokenizer.backend_tokenizer.decode_batch(tokens, skip_special_tokens=True)
        )

    def defused(self, text: str) -> str:
        """With a space inside each special token that it spells out, so that it stays text."""
        return self._special.sub(r"\g<0> ", text)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        """Matches the first character of a special token."""
        added = self._tokenizer.added_tokens_decoder.values()
        names = [re.escape(token.content) for token in added if token.special]
        return re.compile(f"(?={'|'.join(names) or '(?!)'}).")

    def _parted(
        self, tokens: Tokens, prompt: Text, continuation: str, chat: bool | Chat
    ) -> tuple[Tokens, Tokens]:
        """The prompt's tokens and the continuation's. `tokens` are those of the prompt alone."""
        text, special = self._rendered(prompt, chat)
        joined = self._tokens(text + continuation, special)
        if joined[: len(tokens)] == tokens:
            return tokens, joined[len(tokens) :]
        # Most tokenizers keep white space with the word after it, and a model expects it there.
        ends = [end for _, end in self._with_offsets(text + continuation, special).offset_mapping]
        cut = next((place for place, end in enumerate(ends) if end > len(text)), len(ends))
        if cut and text[-1].isspace() and not text[ends[cut - 1] :].strip():
            return joined[:cut], joined[cut:]
        # Any other token across the join would change the prompt, so the two stay apart. Some
        # tokenizers put a space before a text of its own, but none does after a line break.
        line_break, after = (self._tokens(each, False) for each in ("\n", f"\n{continuation}"))
        if after[: len(line_break)] == line_break:
            return tokens, after[len(line_break) :]
        return tokens, self._tokens(continuation, False)

    def _with_offsets(self, text: str, special: bool) -> Any:
        return self._tokenizer(
            text, add_special_tokens=special, return_offsets_mapping=True, verbose=False
        )

    def _rendered(self, prompt: Text, chat: bool | Chat) -> tuple[str, bool]:
        """The text to encode, and whether it still needs its special tokens."""
        prompt = (isinstance(prompt, str) and messages_in(prompt)) or prompt  # from a data file
        messages = messages_of(prompt)
        if (length := sum(len(message["content"]) for message in messages)) > MOST_CHARACTERS:
            raise CausalcheckError(
                f"The prompt that starts {_start_of(prompt)} has {length:,} characters, and the "
                f"limit is {MOST_CHARACTERS:,}. Shorten it."
            )
        if isinstance(prompt, str) and not chat:
            return prompt, self.bos is None or not prompt.startswith(self._tokenizer.bos_token)
        if self.template is None:
            raise CausalcheckError(
                "The model has no chat template. Use raw prompts, with no list of messages, "
                "system prompt or prefill."
            )
        return self.template.render(messages, chat if isinstance(chat, Chat) else PLAIN), False

    def _tokens(self, text: str, special: bool) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def _check_fits(self, prompt: Text, tokens: Tokens, new_tokens: int) -> None:
        if not tokens:
            raise CausalcheckError("A prompt is empty. Give the model at least one token.")
        if len(tokens) + new_tokens > self._context:
            raise CausalcheckError(
                f"The prompt that starts {_start_of(prompt)} has {len(tokens)} tokens; with "
                f"{new_tokens} new ones it passes the model's context of {self._context}. "
                "Shorten the prompt, or ask for fewer new tokens."
            )


def messages_of(prompt: Text) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    listed: list[Any] = list(prompt) if isinstance(prompt, Sequence) else []
    if not listed or not all(
        isinstance(each, Mapping) and isinstance(each.get(key), str)
        for each in listed
        for key in ("role", "content")
    ):
        raise CausalcheckError(
            f"{prompt!r:.60} is no prompt. Give a list of prompts, each a text or a list of "
            "messages with a role and a content."
        )
    return list(map(dict, listed))


def _start_of(prompt: Text) -> str:
    return repr(messages_of(prompt)[-1]["content"][:60])
