"""From the file of a study's own task to its examples."""

from collections.abc import Sequence
from itertools import product
from string import Formatter

from causalcheck.engine.data.answers import accepted, as_one
from causalcheck.engine.data.copies import gist, merge_copies
from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.languages import column_key
from causalcheck.engine.data.split import split
from causalcheck.engine.data.table import PROMPT_COLUMNS, read_columns, single_texts
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.study.examples import Example
from causalcheck.engine.study.schema import Study

REFERENCE_COLUMNS = ("reference", "label", "answer", "answers")
MOST_DISCOVERY_ROWS = 32


def own_examples(study: Study, name: str) -> tuple[list[Example], list[Example]]:
    """Those for discovery, and those for evaluation."""
    task = study.tasks.own[name]
    named = [*_columns(task.prompt or ""), *_columns(task.reference or "")]
    needed = [[column] for column in named] + ([] if task.prompt else [list(PROMPT_COLUMNS)])
    if task.reference is None and not task.names_a_function:
        needed.append(list(REFERENCE_COLUMNS))
    table = read_columns(task.path, needed, optional=REFERENCE_COLUMNS)
    prompts = _filled(table, task.prompt, PROMPT_COLUMNS)
    references = _filled(table, task.reference, REFERENCE_COLUMNS)
    # A probability is that of the reference as it was typed, with the indentation of code.
    trim = str.strip if task.generates else str.rstrip
    references = [as_one(map(trim, accepted(text))) for text in references]
    sources = _filled(table, None, [*_columns(task.prompt or ""), *PROMPT_COLUMNS])
    default = [column for column in PROMPT_COLUMNS if column in table.columns][:1]
    cells = [single_texts(table, c) for c in (_columns(task.prompt) if task.prompt else default)]
    documents = merge_copies(prompts, table.documents)
    examples = [
        Example(
            *(table.ids[row], documents[row], prompts[row], sources[row], references[row], ""),
            cells=tuple(column[row] for column in cells),
            separator=task.separator,
        )
        for row in range(len(table))
    ]

    held_out = task.discovery_rows
    if held_out is None:
        matches = task.expect and study.has_sae
        held_out = min(MOST_DISCOVERY_ROWS, len(table) // 5) if matches else 0
    key = f"tasks.{name}.discovery_rows"
    discovery, evaluation = split(table, held_out, study.data.seed, key)
    seen = {gist(prompts[row]) for row in discovery}
    evaluation = [row for row in evaluation if gist(prompts[row]) not in seen]
    if not evaluation:
        raise CausalcheckError(f"Every prompt of {table.name} is a discovery prompt. Lower {key}.")
    limit = task.rows or study.data.limit
    return [examples[row] for row in discovery], [examples[row] for row in evaluation[:limit]]


def _columns(template: str) -> list[str]:
    return [column_key(name) for _, name, _, _ in Formatter().parse(template) if name]


def _filled(table: Corpus, template: str | None, defaults: Sequence[str]) -> list[str]:
    """Without a template, the first of the default columns that the file has, or else nothing."""
    if template is None:
        template = next((f"{{{name}}}" for name in defaults if name in table.columns), "")
    # Not str.format, which would take a dot in a column's name for an attribute.
    parts: list[Sequence[str]] = [[""] * len(table)]
    for literal, name, _, _ in Formatter().parse(template):
        parts += [[literal] * len(table), *([table.column(column_key(name))] if name else [])]
    # A list of answers fills the template once for each.
    return [as_one(map("".join, product(*map(accepted, row)))) for row in zip(*parts, strict=True)]
