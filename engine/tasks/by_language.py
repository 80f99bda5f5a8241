"""Summarization and NER, each in several languages. Their settings are named as in `ner_ja`."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import PositiveInt, model_validator

from causalcheck.engine.data.copies import merge_copies
from causalcheck.engine.data.entities import read_entities
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.items import find_file
from causalcheck.engine.data.summaries import read_summaries
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.metrics.entity_f1 import ENTITY_F1
from causalcheck.engine.metrics.rouge import ROUGE_L
from causalcheck.engine.sections import Names, TaskTemplate
from causalcheck.engine.tasks.task import Defaults, Splits, Task, TaskSection

BY_LANGUAGE = {"summarization": ROUGE_L, "ner": ENTITY_F1}


class LanguagesSection(TaskSection):
    languages: Names[str]
    templates: dict[str, TaskTemplate]
    path: Path | None = None
    hub: str | None = None
    files: dict[str, str] = {}
    """By language, its file in the hub repository or under `path`."""
    rows: PositiveInt = 100
    most_characters: PositiveInt = 4000

    @model_validator(mode="after")
    def _languages_are_covered(self) -> Self:
        if self.path is None and self.hub is None:
            raise ValueError("set `path` to the data's folder, or `hub` to its repository")
        for language in self.languages:
            if language not in self.templates:
                raise ValueError(f"the language '{language}' needs templates.{language}")
            if self.path is None and language not in self.files:
                raise ValueError(f"the language '{language}' needs files.{language}")
        return self

    def tasks(self, name: str, defaults: Defaults) -> list[Task]:
        return [LanguageTask(name, language, self, defaults) for language in self.languages]


class LanguageTask(Task):
    def __init__(self, name: str, code: str, keys: LanguagesSection, defaults: Defaults) -> None:
        smallest = getattr(defaults.smallest_effect, keys.kind)
        metric = replace(BY_LANGUAGE[keys.kind], smallest_effect=smallest)
        super().__init__(f"{name}_{code}", {"task_score": metric})
        self._keys, self._language, self._key = keys, code, f"tasks.{name}"
        if keys.hub and not keys.path:
            files = (keys.files[code],)
            self.downloads = [HubFiles("data set", keys.hub, files, f"{self._key}.path", "dataset")]

    def read(self) -> Splits:
        """The first rows of the data. Rows with one text are one document."""
        keys, language, path = self._keys, self._language, self._file()
        items = read_entities(path, language) if keys.kind == "ner" else read_summaries(path)
        if not (items := items[: keys.rows]):
            raise CausalcheckError(
                f"{path} holds no rows. Name the data of {keys.kind} in '{language}'."
            )
        ids, template = [str(row) for row in range(1, len(items) + 1)], keys.templates[language]
        prompts = [template.format(text=item.text[: keys.most_characters]) for item in items]
        rows = zip(ids, merge_copies(prompts, ids), prompts, items, strict=True)
        return [], [
            Example(id_, document, prompt, item.text, item.reference, language)
            for id_, document, prompt, item in rows
        ]

    def expected_prompts(self, limit: int | None, template: int | None) -> int:
        return min(self._keys.rows, limit or self._keys.rows)

    def _file(self) -> Path:
        folder, named = self._keys.path, self._keys.files.get(self._language)
        if folder is None:
            return self.downloads[0].fetch()[0]
        if named and (folder / named).is_file():
            return folder / named
        return find_file(folder, self._language, self._key)
