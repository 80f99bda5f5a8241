"""A model's chat template: messages to text, and a refusal of what it would ignore."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any

import jinja2
import jinja2.meta

from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.model.chat import Chat, Message

TEMPLATE_DATE = datetime(2024, 7, 26)
"""What a chat template prints as today, so that a prompt is the same on every day."""
GIVEN_VARIABLES = {"messages", "add_generation_prompt", "raise_exception", "strftime_now"}
MARK = "\N{OBJECT REPLACEMENT CHARACTER}"
"""Stands in for a message, to see where a template puts it."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._checked: set[Chat] = set()

    def options(self, tools: object = None) -> list[str]:
        """The variables that a caller can set. Some models have another template for `tools`."""
        given = GIVEN_VARIABLES | set(self._tokenizer.SPECIAL_TOKENS_ATTRIBUTES)
        return sorted(_variables(self._tokenizer.get_chat_template(None, tools)) - given)

    def render(self, messages: list[Message], chat: Chat) -> str:
        if chat not in self._checked:
            self._check_options(chat.options)
            if chat.system is not None:
                self._check_system(chat.options)
            self._checked.add(chat)
        conversation, prefill = chat.conversation(messages)
        try:
            # After the template's own opening, a prefill stands where generated text would.
            return self._applied(conversation, chat.options) + prefill
        except jinja2.TemplateError as error:
            raise CausalcheckError(
                "The model's chat template refuses the prompt that starts "
                f"{messages[-1]['content'][:60]!r}: {first_line(error)}."
            ) from error

    def _applied(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        template = _dated(self._tokenizer.get_chat_template(None, options.get("tools")))
        text: str = self._tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True, tokenize=False, **options
        )
        return text

    def _check_options(self, options: Mapping[str, Any]) -> None:
        known = self.options(options.get("tools")) if options else []
        if unused := [name for name in options if name not in known]:
            remedy = suggest(unused[0], known) if known else "It has no options, so leave it out."
            raise CausalcheckError(
                f"The model's chat template never uses the option '{unused[0]}'. {remedy}"
            )

    def _check_system(self, options: Mapping[str, Any]) -> None:
        probe = [{"role": role, "content": MARK + role} for role in ("system", "user")]
        try:
            text = self._applied(probe, options)
            if all(message["content"] in text for message in probe):
                return
            reason = "it leaves a message out"
        except jinja2.TemplateError as error:
            reason = first_line(error)
        raise CausalcheckError(
            f"The model's chat template takes no system prompt: {reason}. Leave out the system "
            "prompt, or put its text at the start of each prompt."
        )


@cache
def _variables(template: str) -> set[str]:
    """Those that it reads and does not set."""
    # Transformers adds this one tag to Jinja's, and it changes no text.
    plain = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", template)
    environment = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"])
    try:
        return jinja2.meta.find_undeclared_variables(environment.parse(plain))
    except jinja2.TemplateError as error:
        raise CausalcheckError(
            f"The model's chat template cannot be read: {first_line(error)}. Correct it, or use "
            "raw prompts."
        ) from error


@cache
def _dated(template: str) -> str:
    """A chat template with TEMPLATE_DATE wherever it asks for the time."""
    return re.sub(
        r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""",
        lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])),
        template,
    )
