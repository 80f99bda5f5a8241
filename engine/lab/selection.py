"""Picking a feature by a declared rule. It sees the discovery split, and nothing else."""

from collections.abc import Sequence

import numpy as np

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.lab.choice import Candidate, Choice, TrainedDictionary
from causalcheck.engine.lab.discovery_split import DiscoverySplit
from causalcheck.engine.lab.runner import Runner
from causalcheck.engine.lab.trained import TrainedSaes
from causalcheck.engine.metrics.chrf import ChrF
from causalcheck.engine.model.edits import Arm, Scale
from causalcheck.engine.study.examples import examples


class Selector:
    def __init__(self, runner: Runner, saes: TrainedSaes, split: DiscoverySplit) -> None:
        study = runner.study
        assert study.selection is not None
        self._runner, self._saes, self._study, self._rule = runner, saes, study, study.selection
        rows = split.rows[: self._rule.sweep_rows]
        self._sweep = examples(study, split.corpus, rows, self._rule.settings[0])
        self.key = digest(
            saes.key if self._rule.features_per_layer else saes.states_key,
            self._rule.model_dump(exclude={"corpus"}),
            [study.edits.model_dump(), study.decoding.model_dump()],
            [ChrF.signature, source_digest("lab/selection.py", "metrics/chrf.py")],
        )

    def select(self) -> tuple[Direction, Choice]:
        features, dictionaries = self._candidates()
        ranked = sorted(
            zip(features, self._measure(features), strict=True),
            key=lambda pair: -(pair[1].amplify_gain + pair[1].ablate_loss),
        )
        best = ranked[0][0]
        rule = (
            f"Picked on the discovery split of {' and '.join(self._rule.settings)}. At each layer "
            "the candidates are the task direction (the mean last-token state of translation "
            "prompts, less that of other tasks) and the SAE features that most prefer translation "
            "prompts there. The one with the largest chrF++ gain when amplified plus loss when "
            f"ablated, on {len(self._sweep)} discovery prompts of {self._rule.settings[0]}, wins."
        )
        candidates = tuple(candidate for _, candidate in ranked)
        return best, Choice(best.name, best.layer, best.sha256, rule, candidates, dictionaries)

    def _candidates(self) -> tuple[list[Direction], tuple[TrainedDictionary, ...]]:
        features: list[Direction] = []
        dictionaries = []
        for layer, states in self._saes.read(self._rule.layers).items():
            features.append(
                Direction.between(layer, states.translating, states.other, "task direction")
            )
            if not self._rule.features_per_layer:
                continue
            sae, hidden = self._saes.load(layer, states), states.training
            preference = sae.encode(states.translating).mean(0) - sae.encode(states.other).mean(0)
            preferred = preference.argsort(descending=True, stable=True)
            features += map(sae.feature, preferred[: self._rule.features_per_layer].tolist())
            active = float((sae.encode(hidden) > 0).sum() / len(hidden))
            explained = sae.variance_explained(hidden)
            dictionaries.append(TrainedDictionary(layer, len(sae), len(hidden), explained, active))
        return features, tuple(dictionaries)

    def _measure(self, features: Sequence[Direction]) -> list[Candidate]:
        edits, metric = self._study.edits, ChrF()
        prompts = [example.prompt for example in self._sweep]
        doses = edits.amplify, edits.ablate
        pairs = [[Scale(feature, dose, edits.at) for dose in doses] for feature in features]
        arms: list[Arm] = [None, *(arm for pair in pairs for arm in pair)]
        setting, label = self._rule.settings[0], f"Ranking {len(pairs)} candidates"
        self._runner.generate([(setting, arm, prompts) for arm in arms], label)

        def quality(arm: Arm) -> float:
            outputs = zip(self._runner.outputs((setting, arm, prompts)), self._sweep, strict=True)
            rows = metric.statistics([metric.inputs(out.text, example) for out, example in outputs])
            return float(metric.score(np.sum(rows, axis=0)))

        baseline = quality(None)
        return [
            Candidate(f.name, f.layer, quality(amplified) - baseline, baseline - quality(ablated))
            for f, (amplified, ablated) in zip(features, pairs, strict=True)
        ]
