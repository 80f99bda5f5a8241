"""Patching every site in turn, on discovery rows, so that what it finds can be tested on others."""

from dataclasses import dataclass

import numpy as np

from causalcheck.engine.errors import Untestable
from causalcheck.engine.model.sites import Site, SiteKind
from causalcheck.engine.papers.circuits.arms import Part, Recipe
from causalcheck.engine.papers.circuits.conditions import condition_of
from causalcheck.engine.papers.circuits.paper import CircuitPaper
from causalcheck.engine.papers.circuits.sections import ScanRule
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.plan import Condition, Sample
from causalcheck.engine.stats.judgement import HeatMap
from causalcheck.engine.tasks.table import COUNTERFACTUAL

KIND_OF: dict[str, SiteKind] = {"mlps": "mlp", "attention": "attention", "layers": "residual"}


@dataclass(frozen=True)
class Scan:
    heat_map: HeatMap
    top: list[str]
    """The sites that do most to undo the task."""
    patched: Condition
    """Those together."""


def scan(lab: Experiment, setting: str, rule: ScanRule) -> Scan:
    shape, task = lab.paper(CircuitPaper).arms.shape, lab.tasks[setting]
    sample, metric = Sample(setting, is_discovery=True), task.metric("task_score")
    layers, columns = range(shape.layers), rule.places(lab.examples(sample)[0], shape.heads)
    parts: list[Part]
    if rule.of == "heads":
        parts = [
            ((Site("head", layer, int(head)),), rule.at) for layer in layers for head in columns
        ]
    else:
        parts = [((Site(KIND_OF[rule.of], layer),), at) for layer in layers for at in columns]

    arms = [
        condition_of("scanned", Recipe((part,), "patch", COUNTERFACTUAL))(lab) for part in parts
    ]
    lab.run([(sample, arm) for arm in (None, *arms)], f"Scanning {len(arms)} sites")
    baseline, *patched = (
        lab.measurer.series(sample, arm, "task_score").total for arm in (None, *arms)
    )
    changes = np.array(patched) - baseline
    harm = changes if task.expect == "less" else -changes
    top = [
        parts[place] for place in np.argsort(-harm, kind="stable")[: rule.top] if harm[place] > 0
    ]
    if not top:
        raise Untestable("No site that was patched moved the metric toward the counterfactual's.")
    heads = rule.of == "heads"
    heat_map = HeatMap(
        f"{setting}: {rule.of} patched one at a time{f' at {rule.at}' * heads}, on "
        f"{len(lab.examples(sample))} discovery rows",
        metric.unit.label_of_a_change,
        ("layer", "head" if heads else "position"),
        list(map(str, layers)),
        columns,
        changes.reshape(len(layers), -1).tolist(),
    )
    names = [str(site) + f" at {at}" * (not heads) for (site,), at in top]
    return Scan(
        heat_map,
        names,
        condition_of(
            f"top {len(top)} of the scan patched", Recipe(tuple(top), "patch", COUNTERFACTUAL)
        ),
    )
