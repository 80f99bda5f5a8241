"""The parts of a model that can be patched or ablated."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Literal, get_args

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.model.architecture import Shape

SiteKind = Literal["residual", "attention", "mlp", "head", "neuron"]
KINDS = get_args(SiteKind)
MOST_NAMED = 4


@dataclass(frozen=True, order=True, slots=True)
class Site:
    """A layer's output (`residual`), what its `attention` or `mlp` adds to the residual stream,
    one `head`'s output before the output projection, or one input of the MLP's down projection
    (`neuron`). Layers, heads and neurons count from 0.
    """

    kind: SiteKind
    layer: int
    index: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise CausalcheckError(
                f"Unknown kind of site '{self.kind}'. {suggest(str(self.kind), KINDS)}"
            )
        indexed = self.kind in ("head", "neuron")
        if indexed == (self.index is None):
            needs, example = ("needs an", "9, 6") if indexed else ("has no", "9")
            raise CausalcheckError(
                f"A site of the kind '{self.kind}' {needs} index. "
                f"Write it like Site('{self.kind}', {example})."
            )
        for key in ("layer", "index")[: 1 + indexed]:
            value = getattr(self, key)
            if not isinstance(value, Integral) or int(value) < 0:
                raise CausalcheckError(f"A site's {key} is {value!r}. Count from 0.")
            object.__setattr__(self, key, int(value))

    def __str__(self) -> str:
        return f"{self.kind} {self.layer}" + ("" if self.index is None else f".{self.index}")

    def check(self, shape: Shape) -> None:
        """Raises unless a model of that shape has the site."""
        each = shape.heads if self.kind == "head" else shape.neurons
        for number, count, what in (
            (self.layer, shape.layers, "layers"),
            (self.index or 0, each, f"{self.kind}s in a layer"),
        ):
            if number >= count:
                raise CausalcheckError(
                    f"There is no {self}: the model has {count} {what}. "
                    f"Choose one from 0 to {count - 1}."
                )


class SiteSet:
    """An edit's sites, worked out once for the thousands of edits that name the same ones."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self.sites = tuple(sorted(set(sites)))
        self.indices: dict[tuple[int, SiteKind], list[int]] = {}
        """By layer and kind. A site without an index is number 0 of one."""
        for site in self.sites:
            self.indices.setdefault((site.layer, site.kind), []).append(site.index or 0)
        names = list(map(str, self.sites))
        self.sha256 = digest(names)
        more = len(names) - MOST_NAMED
        self.name = ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def site_set(sites: Site | Iterable[Site]) -> SiteSet:
    listed = tuple(sites) if isinstance(sites, Iterable) else (sites,)
    if not listed or not all(isinstance(site, Site) for site in listed):
        raise CausalcheckError(
            f"{sites!r:.60} names no sites. Give a list such as [Site('head', 9, 6)]."
        )
    return _site_set(listed)


_site_set = lru_cache(maxsize=4096)(SiteSet)
