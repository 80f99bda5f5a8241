"""Each discovery row under each template, with the positions at which features are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from string import Formatter

from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens
from causalcheck.engine.papers.translation.sections import DiscoveryRule
from causalcheck.engine.tasks.parallel import ParallelTask


@dataclass(frozen=True)
class Slot:
    prompt: str
    answer: str
    """The reference, as it follows the prompt."""
    source_start: int
    target_name_end: int | None
    """Characters of the prompt. A template need not name the target language."""

    def positions(self, tokenizer: Tokenizer, chat: bool | Chat) -> tuple[Tokens, dict[str, int]]:
        """The tokens of the prompt with its answer, and those of the three that it has."""
        tokens, spans = tokenizer.locate(self.prompt, self.answer, chat)
        spoken = [index for index, span in enumerate(spans) if span]  # not BOS
        positions = {"end of the target text": spoken[-1]}
        if before := [index for index in spoken if spans[index].stop <= self.source_start]:
            positions["before the source text"] = before[-1]
        if (end := self.target_name_end) is not None:
            name = [index for index in spoken if spans[index].start < end]
            positions["end of the target language's name"] = name[-1]
        return tokens, positions


def slots(task: ParallelTask, rule: DiscoveryRule, chat: bool | Chat) -> list[Slot]:
    found = []
    for template in task.templates:
        template = template.rstrip() if rule.strip_prompts else template
        for example in task.discovery(rule.rows, [template]):
            spans = _spans(template, task.placeholders | {"text": example.source})
            slot = Slot(example.prompt, example.answer(chat), spans["text"].start, None)
            name = spans.get("target")
            found.append(replace(slot, target_name_end=name.stop) if name else slot)
    return found


def _spans(template: str, values: Mapping[str, str]) -> dict[str, range]:
    """Where each placeholder first lands. A search would be misled by a sentence that has it."""
    spans: dict[str, range] = {}
    length = 0
    for literal, name, _, _ in Formatter().parse(template):
        length += len(literal)
        if name is not None:
            spans.setdefault(name, range(length, length + len(values[name])))
            length += len(values[name])
    return spans
