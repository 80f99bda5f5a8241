"""One prompt of a task, with what its output is compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from causalcheck.engine.data.answers import accepted
from causalcheck.engine.data.joining import as_continuation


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
    counterfactuals: Mapping[str, "Example"] = field(default_factory=dict, compare=False)
    """By name, the same row under another prompt."""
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

    def answers(self, chat: bool) -> list[str]:
        """Each accepted answer, as it would follow the prompt."""
        texts = accepted(self.reference)
        if self.separator is not None:
            return [self.separator + text for text in texts]
        return [text.lstrip() if chat else as_continuation(self.prompt, text) for text in texts]

    def answer(self, chat: bool) -> str:
        return self.answers(chat)[0]
