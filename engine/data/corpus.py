"""Texts aligned by row: across languages, or across the columns of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from causalcheck.engine.data.languages import language_of
from causalcheck.engine.errors import CausalcheckError, suggest


@dataclass(frozen=True)
class Corpus:
    name: str
    ids: Sequence[str]
    documents: Sequence[str]
    """The document of each row. Where the data has none, each row is its own."""
    columns: Mapping[str, Sequence[str]]
    """Texts by lower-case language tag, such as `zh` or `zh_cn`."""
    gaps: Mapping[str, str]
    """For each column with an empty cell, the file and line of the first."""

    def __len__(self) -> int:
        return len(self.ids)

    def texts(self, language: str) -> list[str]:
        """A language's column. `zh` finds `zh_CN` if no other column is Chinese."""
        tag = language_of(language) or language
        matches = [tag] if tag in self.columns else [c for c in self.columns if _base(c) == tag]
        if not matches:
            raise CausalcheckError(
                f"{self.name} has no '{language}' texts. {suggest(tag, self.columns)}"
            )
        if len(matches) > 1:
            raise CausalcheckError(
                f"{self.name} has several kinds of '{language}': {', '.join(matches)}. "
                f"Name one; in a study, set data.variants.{tag}={matches[0]}."
            )
        return self.column(matches[0])

    def column(self, name: str) -> list[str]:
        if gap := self.gaps.get(name):
            raise CausalcheckError(
                f"{gap} has no '{name}' text. Fill it in, as plain text, or remove the row."
            )
        return list(self.columns[name])


def _base(tag: str) -> str:
    return tag.partition("_")[0]
