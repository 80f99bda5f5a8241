"""A graph's features as a set to test: ablated on its prompt, against disjoint draws."""

from pathlib import Path

import numpy as np

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.graphs.graph import read_graph
from causalcheck.engine.papers.entities.case import EntityPrompt, Probe, equal_sized
from causalcheck.engine.papers.entities.paper import EntityPaper
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.stats.control import judge_one_prompt
from causalcheck.engine.stats.judgement import Judgement, Table

FEWEST_ACTIVE = 0.9


def judge_graph(lab: Experiment, path: Path) -> Judgement:
    """Judges the claim that its features matter more to its target than other active ones."""
    entities, graph, controls = (
        lab.paper(EntityPaper).entities,
        read_graph(path),
        lab.study.controls,
    )
    [prompt] = lab.executor.model.tokenizer.encode([graph.prompt], chat=False)
    [active] = entities.active([prompt])
    present = len(graph.features & active)
    if len(prompt) != graph.prompt_tokens or present < FEWEST_ACTIVE * len(graph.features):
        raise CausalcheckError(
            f"{path} does not fit this study: its prompt has {graph.prompt_tokens} tokens and here "
            f"{len(prompt)}, and {present} of its {len(graph.features)} features are active here. "
            "Use the model and the transcoders that made it."
        )
    random = np.random.default_rng(controls.seed)
    target, pool = equal_sized(graph.features, active, random)
    # A graph keeps the features that do most for its target, so each draw picks for that too.
    pool = entities.attributions(EntityPrompt("", prompt, range(0), (graph.target,), active)) & pool
    halves = (pool.sample(len(pool) // 2, random) for _ in range(controls.draws))
    ablated = [target, *(half.top(len(target)) for half in halves)]
    edits = [FeatureSet.of([]), *(features.scaled(0) for features in ablated)]
    probes = [Probe(prompt, (graph.target,), features) for features in edits]
    unedited, *outcomes = entities.outcomes(probes, entities.rules.languages[0], path.name)
    drop, *drawn = (unedited.tracked - outcome.tracked for outcome in outcomes)

    counts = [
        *graph.nodes.items(),
        ("excitatory edges", graph.excitatory_edges),
        ("inhibitory edges", graph.inhibitory_edges),
    ]
    table = Table(
        f"{path.name}: {graph.prompt}", ["part", "count"], [[k, f"{n:,}"] for k, n in counts]
    )
    tally = (
        f"Ablating {len(target):,} of the graph's {len(graph.features):,} features takes "
        f"{drop:.1f} percentage points from {unedited.tracked:.1f}%. As many others, picked for "
        f"their attribution, take {np.mean(drawn):.1f} on average."
    )
    smallest = entities.rules.smallest_effect.answer_percent
    if not len(target):
        found = Judgement("inconclusive", "Too few other features are active to draw from.")
    elif unedited.tracked < smallest:
        found = Judgement("inconclusive", f"There is no room for a drop of {smallest:g} points.")
    else:
        found = judge_one_prompt(drop, drawn, smallest, lab.study.statistics.level)
    return found.because(tally, found.reason, tables=[table])
