"""From a corpus and a setting to prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.study.schema import Setting, Study


@dataclass(frozen=True)
class Example:
    id: str
    document: str
    prompt: str
    source: str
    reference: str
    target_language: str


def examples(
    study: Study,
    corpus: Corpus,
    rows: Sequence[int],
    setting: str,
    templates: Sequence[str] | None = None,
) -> list[Example]:
    """Rows take turns between the templates, or each gets all of them."""
    source, target, prompt_language = Setting.parse(setting)
    templates = templates or study.prompts.templates[prompt_language]
    names = study.prompts.names[prompt_language]
    sources, references = (_texts(study, corpus, language) for language in (source, target))
    return [
        Example(
            corpus.ids[row],
            corpus.documents[row],
            template.format(text=sources[row], source=names[source], target=names[target]),
            sources[row],
            references[row],
            target,
        )
        for turn, row in enumerate(rows)
        for index, template in enumerate(templates)
        if study.prompts.per_row == "all" or index == turn % len(templates)
    ]


def _texts(study: Study, corpus: Corpus, language: str) -> list[str]:
    if language in corpus.columns:
        return corpus.texts(language)
    return corpus.texts(study.data.variants.get(language, language))
