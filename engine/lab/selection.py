"""Picking a feature by a declared rule. It sees the discovery split, and nothing else."""

import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.data.split import split
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.edits import Arm, Scale
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.features.training import train_sae
from causalcheck.engine.lab.choice import Candidate, Choice, TrainedDictionary
from causalcheck.engine.lab.runner import Runner
from causalcheck.engine.metrics.chrf import ChrF
from causalcheck.engine.study.examples import examples


class Selector:
    def __init__(self, runner: Runner) -> None:
        study = runner.study
        assert study.selection is not None
        self._runner, self._study, self._rule = runner, study, study.selection
        corpus = read_parallel(self._rule.corpus or study.data.path)
        count = self._rule.discovery_rows or study.data.discovery_rows
        rows, _ = split(corpus, count, study.data.seed)
        self.seen = {(corpus.ids[r], texts[r]) for texts in corpus.columns.values() for r in rows}
        translating, others = (
            [e for name in self._rule.settings for e in examples(study, corpus, rows, name, tasks)]
            for tasks in (None, self._rule.other_tasks)
        )
        self._translating = [example.prompt for example in translating]
        self._others = [example.prompt for example in others]
        self._translated = [example.prompt + example.reference for example in translating]
        self._sweep = examples(study, corpus, rows[: self._rule.sweep_rows], self._rule.settings[0])
        self._training_key = digest(
            runner.identity,
            [self._others, self._translated, study.prompts.chat],
            self._rule.training.model_dump(),
            self._rule.features_per_layer and version("sae-lens"),
            source_digest("features/*.py", "lab/selection.py"),
        )
        self.key = digest(
            self._training_key,
            self._translating,
            self._rule.model_dump(exclude={"corpus"}),
            [study.edits.model_dump(), study.decoding.model_dump()],
            [ChrF.signature, source_digest("metrics/chrf.py")],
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
        states = self._runner.model.activations(
            self._translating + self._others + self._translated,
            self._rule.layers,
            "all",
            chat=self._study.prompts.chat,
            progress=self._runner.label("Reading the discovery prompts"),
        )
        count, others = len(self._translating), len(self._others)
        features: list[Direction] = []
        dictionaries = []
        for layer, by_prompt in states.items():
            last = torch.stack([tokens[-1] for tokens in by_prompt[: count + others]])
            translating, other = last[:count], last[count:]
            features.append(_task_direction(layer, translating, other))
            if not self._rule.features_per_layer:
                continue
            # A prompt's first token is an attention sink, with a state far larger than any other.
            hidden = torch.cat([tokens[1:] for tokens in by_prompt[count:]])
            sae = self._sae(layer, hidden)
            preference = sae.encode(translating).mean(0) - sae.encode(other).mean(0)
            preferred = preference.argsort(descending=True, stable=True)
            features += map(sae.feature, preferred[: self._rule.features_per_layer].tolist())
            active = float((sae.encode(hidden) > 0).sum() / len(hidden))
            explained = sae.variance_explained(hidden)
            dictionaries.append(TrainedDictionary(layer, len(sae), len(hidden), explained, active))
        return features, tuple(dictionaries)

    def _sae(self, layer: int, hidden: Tensor) -> Sae:
        store = self._runner.store
        folder = store.folder / "dictionaries" / self._training_key[:16] / f"layer_{layer}"
        with store.exclusive([self._training_key]):
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    label = self._runner.label(f"Training an SAE for layer {layer}")
                    train_sae(hidden, layer, self._rule.training, Path(scratch, "sae"), label)
                    Path(scratch, "sae").rename(folder)  # so that half an SAE is never found
        sae = Sae.load(folder)
        sae.name = "trained SAE"
        return sae

    def _measure(self, features: Sequence[Direction]) -> list[Candidate]:
        edits, metric = self._study.edits, ChrF()
        prompts = [example.prompt for example in self._sweep]
        doses = edits.amplify, edits.ablate
        pairs = [[Scale(feature, dose, edits.at) for dose in doses] for feature in features]
        arms: list[Arm] = [None, *(arm for pair in pairs for arm in pair)]
        self._runner.generate([(arm, prompts) for arm in arms], f"Ranking {len(pairs)} candidates")

        def quality(arm: Arm) -> float:
            outputs = zip(self._runner.outputs(arm, prompts), self._sweep, strict=True)
            rows = metric.statistics([metric.inputs(out.text, example) for out, example in outputs])
            return float(metric.score(np.sum(rows, axis=0)))

        baseline = quality(None)
        return [
            Candidate(f.name, f.layer, quality(amplified) - baseline, baseline - quality(ablated))
            for f, (amplified, ablated) in zip(features, pairs, strict=True)
        ]


def _task_direction(layer: int, translating: Tensor, other: Tensor) -> Direction:
    """Zero at the other tasks' mean, so that ablation makes a prompt look like one of those."""
    unit = torch.nn.functional.normalize(translating.mean(0) - other.mean(0), dim=0)
    return Direction(layer, unit, unit, bias=-float(other.mean(0) @ unit), name="task direction")
