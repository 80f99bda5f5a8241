"""A study's data, from a folder or from the hub."""

from pathlib import Path

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.entities import read_entities
from causalcheck.engine.data.items import Item, find_file
from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.data.summaries import read_summaries
from causalcheck.engine.data.wmt import read_wmt
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.study.schema import Study


def data_downloads(study: Study, setting: str) -> list[HubFiles]:
    """What a setting's data needs from the hub: nothing, if the study names a path."""
    if setting in study.tasks.own:
        return []
    if (task := study.task_settings.get(setting)) is None:
        data = study.data
        if data.path or not data.hub:
            return []
        return [HubFiles("data set", data.hub, tuple(data.files), "data.path", "dataset")]
    if task.path or not task.hub:
        return []
    kind, _, language = setting.partition("_")
    files = (task.files[language],)
    return [HubFiles("data set", task.hub, files, f"tasks.{kind}.path", "dataset")]


def read_corpus(study: Study) -> Corpus:
    if study.data.path:
        return read_parallel(study.data.path)
    [hub] = data_downloads(study, study.settings[0])
    files = hub.fetch()
    return read_parallel(files[0]) if len(files) == 1 else read_wmt(hub.repository, files)


def read_items(study: Study, setting: str) -> list[Item]:
    kind, _, language = setting.partition("_")
    path = _task_file(study, setting)
    items = read_summaries(path) if kind == "summarization" else read_entities(path, language)
    if not items:
        raise CausalcheckError(f"{path} holds no rows. Name the data of {kind} in '{language}'.")
    return items


def _task_file(study: Study, setting: str) -> Path:
    task, (kind, _, language) = study.task_settings[setting], setting.partition("_")
    if task.path is None:
        return data_downloads(study, setting)[0].fetch()[0]
    if language in task.files and (task.path / task.files[language]).is_file():
        return task.path / task.files[language]
    return find_file(task.path, language, f"tasks.{kind}")
