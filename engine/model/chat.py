"""How a prompt is put to a chat model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from causalcheck.engine.errors import CausalcheckError

Message = dict[str, str]


@dataclass(frozen=True)
class Chat:
    """Goes wherever `chat=True` does, which is the same as `Chat()`."""

    system: str | None = None
    """A system prompt, for each prompt that has none of its own."""
    prefill: str = ""
    """The start of the answer, for each prompt that does not end in an assistant's message."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The template's own variables, such as `enable_thinking`."""

    def __post_init__(self) -> None:
        if not isinstance(self.system, str | None) or not isinstance(self.prefill, str):
            raise CausalcheckError(
                f"A chat's system prompt is {self.system!r:.60} and its prefill is "
                f"{self.prefill!r:.60}. Give each as a text."
            )
        try:  # a copy, which later changes to the caller's own do not reach
            options = json.loads(json.dumps({**self.options}))
        except TypeError, ValueError:
            raise CausalcheckError(
                f"A chat's options are {self.options!r:.60}. Give names with plain values, such "
                "as {'enable_thinking': False}."
            ) from None
        object.__setattr__(self, "options", options)

    def conversation(self, messages: list[Message]) -> tuple[list[Message], str]:
        """The messages for the template, and the start of the answer that follows them."""
        prefill = self.prefill
        if messages[-1]["role"] == "assistant":
            *messages, answer = messages
            prefill = answer["content"]
            if not messages or answer.keys() - {"role", "content"}:
                raise CausalcheckError(
                    f"A prompt ends in the assistant's message {prefill[:60]!r}, which starts the "
                    "answer. Put a user's message before it, and give it only a role and a content."
                )
        if self.system is not None and all(each["role"] != "system" for each in messages):
            messages = [{"role": "system", "content": self.system}, *messages]
        return messages, prefill
