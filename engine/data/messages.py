"""A list of chat messages, kept as one text so that it fits wherever a prompt does."""

import json
from typing import Any

MARK = "\N{SYMBOL FOR RECORD SEPARATOR}"
START, END = f'{MARK}[{{"role": ', f"]{MARK}"
SHARE_GPT = {"human": "user", "gpt": "assistant"}


def as_messages(value: Any) -> str | None:
    """From a file's list of `role` and `content`, or of ShareGPT's `from` and `value`."""
    if not (isinstance(value, list) and value and all(isinstance(m, dict) for m in value)):
        return None
    turns = [(m.get("role", m.get("from")), m.get("content", m.get("value"))) for m in value]
    if not all(isinstance(part, str) for turn in turns for part in turn):
        return None
    messages = [{"role": SHARE_GPT.get(role, role), "content": text} for role, text in turns]
    return MARK + json.dumps(messages, ensure_ascii=False).replace(MARK, "\\u241e") + MARK


def messages_in(prompt: str) -> list[dict[str, str]] | None:
    is_whole = prompt.startswith(START) and prompt.endswith(END) and prompt.count(MARK) == 2
    return json.loads(prompt[1:-1]) if is_whole else None


def has_stray_messages(prompt: str) -> bool:
    return START in prompt and messages_in(prompt) is None
