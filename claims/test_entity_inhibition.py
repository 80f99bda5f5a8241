"""Does the attribution graph of an unknown entity hold more inhibition than a known one's?"""

from functools import partial
from typing import TYPE_CHECKING

import pytest

from causalcheck.fixtures import EntityTrial

if TYPE_CHECKING:
    from causalcheck.engine import Case, Traced

pytestmark = pytest.mark.claim("entity_inhibition", over="language")
NAME = "unknown against known"


def both_graphs(trial: EntityTrial, cases: list[Case]) -> list[list[Traced]]:
    return [trial.graphs([c.known for c in cases]), trial.graphs([c.unknown for c in cases])]


def test_unknown_entities_have_more_inhibitory_edges(trial: EntityTrial) -> None:
    """A larger share of the edges is inhibitory in the twin's graph than in the known entity's."""
    cases = trial.cases()
    sides, compare = (
        both_graphs(trial, cases),
        partial(trial.compare, expect="greater", cases=cases),
    )
    counts = ([graph.inhibitory_edges for graph in side] for side in sides)
    shares = ([graph.inhibitory_share for graph in side] for side in sides)
    in_all = compare(NAME, "inhibitory_edges", *counts, bounds=(0, None))
    share = compare(NAME, "inhibitory_share", *shares, bounds=(0, 100))
    trial.beside(effect := trial.decide(share), in_all.judgement, "totals, whatever the sizes")
    assert effect.verdict == "supported"


def test_unknown_entities_have_a_larger_greatest_weight(trial: EntityTrial) -> None:
    """Among equally many edges, the greatest weight is larger in the twin's graph."""
    cases = trial.cases()
    sides, compare = (
        both_graphs(trial, cases),
        partial(trial.compare, expect="greater", cases=cases),
    )
    # The greatest of more edges is larger by chance alone, so both graphs get as many.
    fewer = [min(known.edges, twin.edges) for known, twin in zip(*sides, strict=True)]
    of_all = ([graph.log_greatest_weight() for graph in side] for side in sides)
    of_as_many = (
        [graph.log_greatest_weight(count) for graph, count in zip(side, fewer, strict=True)]
        for side in sides
    )
    in_all = compare(f"{NAME}, of all edges", "greatest_weight", *of_all)
    matched = compare(f"{NAME}, of as many edges", "greatest_weight", *of_as_many)
    trial.beside(effect := trial.decide(matched), in_all.judgement, "all edges, whatever the sizes")
    assert effect.verdict == "supported"
