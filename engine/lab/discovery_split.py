"""The rows on which anything may be chosen."""

from dataclasses import dataclass
from functools import cached_property

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.errors import CausalcheckError


@dataclass(frozen=True)
class DiscoverySplit:
    corpus: Corpus
    rows: list[int]

    def __post_init__(self) -> None:
        if not self.rows:
            raise CausalcheckError(
                "Features are chosen on the discovery split, and the study has none. "
                "Set data.discovery_rows."
            )

    @cached_property
    def seen(self) -> set[tuple[str, str]]:
        """The id and text of each sentence."""
        ids, columns = self.corpus.ids, self.corpus.columns.values()
        return {(ids[row], texts[row]) for texts in columns for row in self.rows}
