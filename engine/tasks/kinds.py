"""The table of the kinds of task, and the tasks of one study."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, NoReturn

from pydantic import BeforeValidator, SerializeAsAny

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.tasks.by_language import BY_LANGUAGE, LanguagesSection
from causalcheck.engine.tasks.parallel import SETTING, ParallelData, ParallelTask
from causalcheck.engine.tasks.results import ResultsSection
from causalcheck.engine.tasks.table import TableSection
from causalcheck.engine.tasks.task import Task, TaskSection

TASK_KINDS: dict[str, type[TaskSection]] = {
    "table": TableSection,
    "results": ResultsSection,
    **dict.fromkeys(BY_LANGUAGE, LanguagesSection),
}


def add_task_kind(kind: str, section: type[TaskSection]) -> None:
    """Lets a study's [tasks.NAME] say `kind = ...`, and have the keys of that section."""
    if kind in ("table", "results", *BY_LANGUAGE):
        raise CausalcheckError(f"'{kind}' is a bundled kind of task. Choose another name.")
    TASK_KINDS[kind] = section


def _with_kinds(sections: Any) -> Any:
    if not isinstance(sections, dict):
        return sections
    for name in sections.keys() - BY_LANGUAGE.keys():
        taken = SETTING.fullmatch(name) or name.partition("_")[0] in BY_LANGUAGE
        if taken or not re.fullmatch(r"\w[\w-]*", name):
            raise ValueError(
                f"'{name}' cannot name a task. Use letters, digits and underscores, in a name "
                "unlike en2fr_en, ner_en or summarization_en"
            )
    return {
        name: {"kind": name if name in BY_LANGUAGE else "table"} | keys
        if isinstance(keys, dict)
        else keys
        for name, keys in sections.items()
        if keys is not None
    }


def _of_its_kind(keys: Any) -> TaskSection:
    kind = str(keys["kind"]) if isinstance(keys, dict) else "table"
    if kind not in TASK_KINDS:
        remedy = f"{suggest(kind, TASK_KINDS)} Or load the file that adds it"
        raise ValueError(f"there is no kind of task '{kind}'. {remedy}")
    return TASK_KINDS[kind].model_validate(keys)


TaskSections = Annotated[
    dict[str, Annotated[SerializeAsAny[TaskSection], BeforeValidator(_of_its_kind)]],
    BeforeValidator(_with_kinds),
]


class Tasks(dict[str, Task]):
    """By setting: those of translation, and then those of the sections."""

    def __init__(
        self,
        settings: Sequence[str],
        parallel: ParallelData,
        sections: Mapping[str, TaskSection],
        models: Sequence[str],
    ) -> None:
        """With several models, each has every task for itself, as in `sentiment/small`."""
        self.parallel = parallel
        super().__init__({name: ParallelTask(name, parallel) for name in settings})
        for model, (name, section) in product(models or [""], sections.items()):
            for task in section.tasks(name, parallel.defaults):
                task.name, task.model = f"{task.key}/{model}" if model else task.key, model
                self[task.name] = task

    def __missing__(self, name: str) -> NoReturn:
        raise CausalcheckError(f"The study has no setting '{name}'. {suggest(name, self)}")
