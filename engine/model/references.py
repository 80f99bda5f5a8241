"""The other prompts from which a patch or a mean ablation takes its values."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.tokenizer import Text, Tokens, messages_of


class References:
    """Prompts, checked and hashed once for the thousands of edits that name the same ones."""

    def __init__(self, prompts: Sequence[Any]) -> None:
        self.prompts = tuple(map(_copied, prompts))
        """A tuple among them is token ids; messages are a list."""

    @cached_property
    def sha256(self) -> str:
        return digest(self.prompts)


def references(prompts: Sequence[Text | Tokens], argument: str) -> References:
    listed = () if isinstance(prompts, str) or not isinstance(prompts, Sequence) else tuple(prompts)
    if not listed or isinstance(listed[0], Integral | Mapping):
        raise CausalcheckError(
            f"{argument} is {prompts!r:.60}. Give a list of prompts, even for one: each a text, a "
            "list of messages or a tuple of token ids."
        )
    try:
        return _references(listed)
    except TypeError:  # lists and messages have no hash
        return References(listed)


def _copied(prompt: Any) -> Text | Tokens:
    if isinstance(prompt, str):
        return prompt
    if isinstance(prompt, Sequence) and prompt and all(isinstance(t, Integral) for t in prompt):
        return tuple(map(int, prompt))
    return messages_of(prompt)


_references = lru_cache(maxsize=4096)(References)
