"""From data and a setting to prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from causalcheck.engine.data.answers import accepted
from causalcheck.engine.data.copies import gist, merge_copies
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.items import Item
from causalcheck.engine.data.joining import as_continuation
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.sections import Setting
from causalcheck.engine.study.schema import Study

Prompt = str | tuple[str, str]
"""A text to continue, or a text and the continuation to score."""


@dataclass(frozen=True)
class Sample:
    """A setting's evaluation rows: all or the first `limit`, with every template or with one."""

    setting: str
    limit: int | None = None
    template: int | None = None

    @classmethod
    def of(cls, sample: "str | Self") -> Self:
        return cls(sample) if isinstance(sample, str) else sample

    def __str__(self) -> str:
        rows = "" if self.limit is None else f", {self.limit} rows"
        template = "" if self.template is None else f", template {self.template + 1}"
        return self.setting + rows + template


@dataclass(frozen=True)
class Example:
    id: str
    document: str
    prompt: str
    source: str
    reference: str
    target_language: str
    cells: tuple[str, ...] = ()
    """The texts that a task's template has put into the prompt."""
    separator: str | None = None

    @property
    def content(self) -> tuple[str, ...]:
        return (
            self.id,
            self.document,
            self.prompt,
            self.source,
            self.reference,
            self.target_language,
        )

    def answers(self, chat: bool) -> list[str]:
        """Each accepted answer, as it would follow the prompt."""
        texts = accepted(self.reference)
        if self.separator is not None:
            return [self.separator + text for text in texts]
        return [text.lstrip() if chat else as_continuation(self.prompt, text) for text in texts]

    def answer(self, chat: bool) -> str:
        return self.answers(chat)[0]


def templates_of(study: Study, setting: str) -> list[str]:
    if task := study.tasks.own.get(setting):
        return [task.prompt or "{text}"]
    return study.prompts.templates[Setting.parse(setting).prompt]


def placeholders(study: Study, setting: str, text: str) -> dict[str, str]:
    source, target, prompt_language = Setting.parse(setting)
    names = study.prompts.names[prompt_language]
    return {"text": text, "source": names[source], "target": names[target]}


def examples(
    study: Study,
    corpus: Corpus,
    rows: Sequence[int],
    setting: str,
    templates: Sequence[str] | None = None,
) -> list[Example]:
    """Rows take turns between the templates, or each gets all of them."""
    source, target, _ = Setting.parse(setting)
    templates = templates or templates_of(study, setting)
    sources, references = (_texts(study, corpus, language) for language in (source, target))
    documents = merge_copies((sources[r] for r in rows), (corpus.documents[r] for r in rows))
    return [
        Example(
            corpus.ids[row],
            documents[turn],
            template.format(**placeholders(study, setting, sources[row])),
            sources[row],
            references[row],
            target,
        )
        for turn, row in enumerate(rows)
        for index, template in enumerate(templates)
        if study.prompts.per_row == "all" or index == turn % len(templates)
    ]


def unseen_rows(
    study: Study, corpus: Corpus, discovery: Sequence[int], evaluation: Sequence[int], setting: str
) -> list[int]:
    """The evaluation rows, less those that repeat the source text of a discovery row."""
    sources = _texts(study, corpus, Setting.parse(setting).source)
    seen = {gist(sources[row]) for row in discovery}
    if not (rows := [row for row in evaluation if gist(sources[row]) not in seen]):
        raise CausalcheckError(
            f"Every row of {corpus.name} repeats a discovery row. Lower data.discovery_rows."
        )
    return rows


def task_examples(study: Study, items: Sequence[Item], setting: str) -> list[Example]:
    """The first rows of another task's data. Rows with one text are one document."""
    task, language = study.task_settings[setting], setting.partition("_")[2]
    items = items[: task.rows]
    ids = [str(row) for row in range(1, len(items) + 1)]
    template = task.templates[language]
    prompts = [template.format(text=item.text[: task.most_characters]) for item in items]
    rows = zip(ids, merge_copies(prompts, ids), prompts, items, strict=True)
    return [
        Example(id_, document, prompt, item.text, item.reference, language)
        for id_, document, prompt, item in rows
    ]


def _texts(study: Study, corpus: Corpus, language: str) -> list[str]:
    if language in corpus.columns:
        return corpus.texts(language)
    return corpus.texts(study.data.variants.get(language, language))
