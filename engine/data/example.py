"""One prompt of a task, with what its output is compared with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from causalcheck.engine.data.answers import accepted
from causalcheck.engine.data.joining import as_continuation
from causalcheck.engine.data.messages import messages_in


@dataclass(frozen=True)
class Example:
    id: str
    document: str
    """Examples of one document are resampled together."""
    prompt: str
    source: str = ""
    """The text that the prompt is about."""
    reference: str = ""
    target_language: str = ""
    cells: tuple[str, ...] = ()
    """The texts that a task's template has put into the prompt."""
    separator: str | None = None
    template: int = field(default=0, compare=False)
    """Which of its task's templates made it."""
    fields: tuple[tuple[str, range], ...] = ()
    """The name of each field of the template, and its characters in the prompt."""
    counterfactuals: Mapping[str, Example] = field(default_factory=dict, compare=False)
    """By name, the same row under another prompt."""
    sample: int = 0
    """Which of its prompt's sampled outputs it is."""
    setting: str = field(default="", compare=False)

    @property
    def content(self) -> tuple[str, ...]:
        return (
            self.id,
            self.document,
            self.prompt,
            self.source,
            self.reference,
            self.target_language,
            *(other.prompt for other in self.counterfactuals.values()),
        )

    def answers(self, chat: object) -> list[str]:
        """Each accepted answer, as it would follow the prompt or a chat's prefilled answer."""
        texts, before = accepted(self.reference), self.prompt
        if self.separator is not None:
            return [self.separator + text for text in texts]
        if (messages := messages_in(before)) or chat:
            begun = (
                messages[-1]["content"] if messages and messages[-1]["role"] == "assistant" else ""
            )
            before = begun or getattr(chat, "prefill", "")
        return [as_continuation(before, text) if before else text.lstrip() for text in texts]

    def answer(self, chat: object) -> str:
        return self.answers(chat)[0]


def with_samples(examples: Iterable[Example], count: int) -> list[Example]:
    """Each one several times. They share its document, and so are one cluster."""
    if count == 1:
        return list(examples)
    return [
        replace(e, id=f"{e.id}, sample {n + 1}", sample=n) for e in examples for n in range(count)
    ]
