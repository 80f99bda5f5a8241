"""Text to tokens and back, within the model's context."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causalcheck.engine.errors import CausalcheckError, first_line

Tokens = tuple[int, ...]
MOST_CHARACTERS = 1_000_000


class Tokenizer:
    def __init__(self, folder: Path, context: int) -> None:
        from transformers import AutoTokenizer

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        except Exception as error:  # Transformers passes on whatever its readers raise
            raise CausalcheckError(
                f"Could not load a tokenizer from {folder}: {first_line(error)}. "
                "Save the model's tokenizer beside its weights."
            ) from error
        self._context = context
        self.bos: int | None = self._tokenizer.bos_token_id

    def encode(self, prompts: Sequence[str], chat: bool, new_tokens: int = 0) -> list[Tokens]:
        """Each prompt's tokens, checked to leave room for `new_tokens`."""
        if isinstance(prompts, str):
            raise CausalcheckError("Give a list of prompts, not one string.")
        encoded = [self._prompt_tokens(prompt, chat) for prompt in prompts]
        for prompt, tokens in zip(prompts, encoded, strict=True):
            self._check_fits(prompt, tokens, new_tokens)
        return encoded

    def encode_continued(
        self, prompts: Sequence[str], continuations: Sequence[str], chat: bool, most: int | None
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
            joined = self._prompt_tokens(prompt, chat, text)
            # If a token spans the join, the model can only go on from the prompt's own tokens.
            in_context = joined[: len(tokens)] == tokens
            rest = (joined[len(tokens) :] if in_context else self._tokens(text, False))[:most]
            if not rest:
                raise CausalcheckError(f"The continuation of {prompt[:40]!r} is empty. Give text.")
            self._check_fits(prompt, tokens, len(rest))
            pairs.append((tokens, rest))
        return pairs

    def locate(self, prompt: str, continuation: str, chat: bool) -> tuple[Tokens, list[range]]:
        """The tokens of both, and the characters of each, counted from the prompt's start."""
        text, special = self._rendered(prompt, chat)
        encoded = self._tokenizer(
            text + continuation,
            add_special_tokens=special,
            return_offsets_mapping=True,
            verbose=False,
        )
        self._check_fits(prompt, encoded.input_ids, 0)
        # A chat template may trim the message.
        start = text.rindex(prompt.strip()) - prompt.index(prompt.strip())
        spans = [range(first - start, end - start) for first, end in encoded.offset_mapping]
        return tuple(encoded.input_ids), spans

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def vocabulary(self) -> list[str]:
        """Each token's text. Special tokens have none, and part of a character is U+FFFD."""
        tokens = [[token] for token in range(len(self._tokenizer))]
        return list(
            self._tokenizer.backend_tokenizer.decode_batch(tokens, skip_special_tokens=True)
        )

    def _prompt_tokens(self, prompt: str, chat: bool, continuation: str = "") -> Tokens:
        text, special = self._rendered(prompt, chat)
        return self._tokens(text + continuation, special)

    def _rendered(self, prompt: str, chat: bool) -> tuple[str, bool]:
        """The text to encode, and whether it still needs its special tokens."""
        if len(prompt) > MOST_CHARACTERS:
            raise CausalcheckError(
                f"The prompt that starts {prompt[:60]!r} has {len(prompt):,} characters, and the "
                f"limit is {MOST_CHARACTERS:,}. Shorten it."
            )
        if chat:
            if not self._tokenizer.chat_template:
                raise CausalcheckError("The model has no chat template. Use raw prompts.")
            prompt = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        holds_bos = self.bos is not None and prompt.startswith(self._tokenizer.bos_token)
        return prompt, not (chat or holds_bos)

    def _tokens(self, text: str, special: bool) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def _check_fits(self, prompt: str, tokens: Tokens, new_tokens: int) -> None:
        if not tokens:
            raise CausalcheckError("A prompt is empty. Give the model at least one token.")
        if len(tokens) + new_tokens > self._context:
            raise CausalcheckError(
                f"The prompt that starts {prompt[:60]!r} has {len(tokens)} tokens; with "
                f"{new_tokens} new ones it passes the model's context of {self._context}. "
                "Shorten the prompt, or ask for fewer new tokens."
            )
