"""Lines up each row's tokens with those of its sources and references, before anything runs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import Indices
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.edits import AnyEdit, At, Patch, SiteEdit
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.references import References
from causalcheck.engine.model.sites import SiteKind, SiteSet
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens

LayerPart = tuple[int, SiteKind]
"""All sites of one kind in one layer, whose values lie in one tensor."""
UNTOUCHED = -1
TARGET_ITEM_BYTES = 8


class Target(NamedTuple):
    """A mean over prompts, at one position. A patch's has one prompt, and zero has none."""

    prompts: int | None
    """Their number in `Alignment.means`."""
    position: int | None
    """An index into each prompt, or None for all of its tokens but the first."""


ZERO = Target(None, None)


class Aim(NamedTuple):
    """What an edit moves."""

    sites: SiteSet
    along: bytes | None


@dataclass(frozen=True)
class Pairing:
    """Which of a call's prompts each row has, and so which source of a `Patch`."""

    numbers: Sequence[int]
    count: int
    chat: bool | Chat = False
    """Whether sources and references that are text go as a user's message."""


class Numbering[T: Hashable]:
    """Numbers distinct values as they come."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


class Alignment:
    """For every token of a job, its patches and ablations: each an aim and a target."""

    def __init__(
        self,
        rows: Sequence[Row],
        arms: Sequence[Sequence[AnyEdit]],
        pairing: Pairing,
        tokenizer: Tokenizer,
    ) -> None:
        self.aims, self.targets = Numbering[Aim](), Numbering[Target]()
        self.means = Numbering[tuple[Tokens, ...]]()
        self._rows, self._pairing, self._tokenizer = rows, pairing, tokenizer
        self._encoded: dict[References, list[Tokens]] = {}
        self._mean_of: dict[tuple[References, int | None], int] = {}
        self._layout_of: dict[tuple[object, ...], int] = {}
        self._layouts: list[list[int]] = []
        """The target of each token of a prompt, and last that of every token after it."""

        aimed = [
            [(edit, self.aims(_aim(edit))) for edit in arm if isinstance(edit, SiteEdit)]
            for arm in arms
        ]
        # Rows of one arm and the same layouts are edited alike, and so can share their tokens.
        recipes = Numbering[tuple[int, tuple[tuple[int, int], ...]]]()
        numbers = [
            recipes((row.arm, tuple((aim, self._layout(e, row, n)) for e, aim in aimed[row.arm])))
            for row, n in zip(rows, pairing.numbers, strict=True)
        ]
        self.recipe = np.array([*numbers, recipes((len(arms), ()))])
        """Of each row, and last of the clean rows that run beside them."""
        self._recipes = [edits for _, edits in recipes.values]
        self._counts = np.array(list(map(len, self._recipes)))
        self._firsts = self._counts.cumsum() - self._counts
        pairs = [pair for edits in self._recipes for pair in edits]
        self._aim, layout = np.array(pairs, int).reshape(-1, 2).T
        lengths = np.array(list(map(len, self._layouts)), int)
        self._start, self._last = (lengths.cumsum() - lengths)[layout], lengths[layout] - 1
        self._target = np.array([target for each in self._layouts for target in each], int)

    def edits_at(self, row: Indices, position: Indices) -> tuple[Indices, Indices, Indices]:
        """The token, aim and target of those tokens' edits, by token and in the arm's order."""
        recipe = self.recipe[row]
        counts = self._counts[recipe]
        token = np.repeat(np.arange(len(row)), counts)
        edit = np.arange(len(token)) + (self._firsts[recipe] - counts.cumsum() + counts)[token]
        target = self._target[self._start[edit] + np.minimum(position[token], self._last[edit])]
        touched = target != UNTOUCHED
        return token[touched], self._aim[edit[touched]], target[touched]

    def rounds(
        self, widths: Mapping[SiteKind, int], depth: int, budget: int
    ) -> Iterator[tuple[list[int], dict[LayerPart, set[int]]]]:
        """Rows, and the targets that they need below `depth`: about `budget` bytes at a time."""
        rows: list[int] = []
        needed: dict[LayerPart, set[int]] = {}
        size = 0
        sets = [set(layout) - {UNTOUCHED} for layout in self._layouts]
        for index in sorted(range(len(self._rows)), key=lambda i: self._rows[i].prompt):
            wanted = [
                (part, sets[layout])
                for aim, layout in self._recipes[self.recipe[index]]
                for part in self.aims.values[aim].sites.indices
                if part[0] < depth
            ]
            if size > budget and not all(each <= needed.get(part, set()) for part, each in wanted):
                yield rows, needed
                rows, needed, size = [], {}, 0
            rows.append(index)
            for part, targets in wanted:
                if not targets <= (held := needed.setdefault(part, set())):
                    size += len(targets - held) * widths[part[1]] * TARGET_ITEM_BYTES
                    held |= targets
        yield rows, needed

    def _layout(self, edit: SiteEdit, row: Row, number: int) -> int:
        mean, has_bos = self._mean(edit, number), row.prompt[0] == self._tokenizer.bos
        key = type(edit), edit.at, mean, len(row.prompt), has_bos
        if key not in self._layout_of:
            self._check(edit, mean, row, number)
            targets = self._line_up(edit, mean, len(row.prompt), has_bos)
            self._layout_of[key] = len(self._layouts)
            self._layouts.append([UNTOUCHED if t is None else self.targets(t) for t in targets])
        return self._layout_of[key]

    def _mean(self, edit: SiteEdit, number: int) -> int | None:
        if (given := edit.references) is None:
            return None
        own = number if isinstance(edit, Patch) and len(given.prompts) > 1 else None
        if (given, own) not in self._mean_of:
            if own is not None and len(given.prompts) != self._pairing.count:
                raise CausalcheckError(
                    f"A Patch has {len(given.prompts)} sources, and there are "
                    f"{self._pairing.count} prompts. Give one for each prompt, or one for all."
                )
            if given not in self._encoded:
                self._encoded[given] = [
                    self._tokenizer.tokens_of(each, self._pairing.chat) for each in given.prompts
                ]
            prompts = self._encoded[given]
            self._mean_of[given, own] = self.means(
                tuple(sorted(prompts)) if own is None else (prompts[own],)
            )
        return self._mean_of[given, own]

    def _line_up(
        self, edit: SiteEdit, mean: int | None, length: int, has_bos: bool
    ) -> list[Target | None]:
        def at(position: int | None) -> Target:
            return ZERO if mean is None else Target(mean, position)

        targets: list[Target | None] = [None] * (length + 1)
        if edit.at != "all_positions":
            for index in _indices(edit.at):
                targets[index % length] = at(index % length - length)
            targets[length] = at(-1) if edit.at == "every_step" else None
            return targets
        alike = mean is None or all(len(each) == length for each in self.means.values[mean])
        targets[1:length] = [at(index if alike else None) for index in range(1 - length, 0)]
        # A first token is an attention sink, with values unlike any other's.
        targets[0] = None if has_bos else at(0)
        targets[length] = None if isinstance(edit, Patch) else at(None)
        return targets

    def _check(self, edit: SiteEdit, mean: int | None, row: Row, number: int) -> None:
        length, indices = len(row.prompt), _indices(edit.at)
        others = set() if mean is None else set(map(len, self.means.values[mean]))
        other = "its source" if isinstance(edit, Patch) else "a reference prompt"
        from_start = max(indices) >= 0 or (edit.at == "all_positions" and isinstance(edit, Patch))
        if outside := [index for index in indices if not -length <= index < length]:
            problem = f", so it has no position {outside[0]}. Choose positions that it has."
        elif from_start and others - {length}:
            problem = (
                f" and {other} has {min(others - {length})}, so their positions do not line up. "
                "Give prompts of equal length, or count positions from the end."
            )
        elif others and min(others) < -min(indices):
            problem = (
                f" and {other} has {min(others)}, which is too few for position {min(indices)}. "
                "Choose positions that both have."
            )
        else:
            return
        start = self._tokenizer.decode(row.prompt)[:60]
        raise CausalcheckError(f"Row {number} ({start!r}) has {length} tokens{problem}")


def _aim(edit: SiteEdit) -> Aim:
    return Aim(edit.site_set, None if edit.along is None else edit.along.tobytes())


def _indices(at: At | tuple[int, ...]) -> tuple[int, ...]:
    """Each named position takes in the last prompt token."""
    return (-1,) if isinstance(at, str) else at
