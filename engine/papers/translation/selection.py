"""Picking a feature by a declared rule. It sees the discovery split, and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from itertools import chain

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.features.choice import Candidate, Choice, TrainedDictionary
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.metrics.chrf import CHRF
from causalcheck.engine.model.checkpoint import checkpoint_files
from causalcheck.engine.model.edits import Arm, Scale
from causalcheck.engine.papers.translation.sections import TranslationStudy
from causalcheck.engine.papers.translation.shipped import PICK_AGAIN, ShippedPick
from causalcheck.engine.papers.translation.trained import TrainedSaes
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.run.requests import Request
from causalcheck.engine.tasks.parallel import ParallelTask

CODE = "papers/translation/selection.py", "metrics/chrf.py"
PATHS = {"corpus", "shipped"}
DECIDING_FILES = "*.safetensors", "*config.json", "tokenizer.json"
"""Of a model's folder. Copies of one model differ in which other files they have."""


class Selector:
    def __init__(self, experiment: Experiment, study: TranslationStudy, saes: TrainedSaes) -> None:
        assert study.selection is not None
        self._experiment, self._saes, self._rule = experiment, saes, study.selection
        task = ParallelTask(self._rule.settings[0], experiment.tasks.parallel)
        self._sweep = task.discovery(self._rule.sweep_rows)

    @property
    def is_shipped(self) -> bool:
        return self._shipped is not None

    @cached_property
    def key(self) -> str:
        if self._shipped:
            return digest(self._shipped.model_dump_json(), source_digest(*CODE))
        study, saes = self._experiment.study, self._saes
        return digest(
            saes.key if self._rule.features_per_layer else saes.states_key,
            self._rule.model_dump(exclude=PATHS),
            [study.edits.model_dump(), study.decoding.model_dump()],
            [CHRF.signature, source_digest(*CODE)],
        )

    def pick(self) -> tuple[Direction, Choice]:
        if not (shipped := self._shipped):
            return self._pick()
        # The candidates stay, since a control must allow for the feature being the best of them.
        rule = (
            f"Shipped with the study, from an earlier run with {shipped.picked_with}. "
            f"{shipped.choice.rule} To pick again, pass {PICK_AGAIN}."
        )
        return Direction.from_bytes(shipped.vectors), replace(shipped.choice, rule=rule)

    def to_ship(self) -> str:
        """Picks the feature, and gives the text of a file for `selection.shipped`."""
        (feature, choice), hardware = self._pick(), self._experiment.executor.hardware
        shipped = ShippedPick(
            model=self._experiment.study.model.name,
            model_files=self._model_files(),
            question_sha256=self._question(),
            picked_with=f"{hardware.dtype_name} on {hardware.kind}, torch {version('torch')}",
            choice=choice,
            vectors=feature.to_bytes(),
        )
        return shipped.model_dump_json(indent=1) + "\n"

    @cached_property
    def _shipped(self) -> ShippedPick | None:
        shipped = self.shipped_for_the_study
        return shipped if shipped and shipped.model_files == self._model_files() else None

    @cached_property
    def shipped_for_the_study(self) -> ShippedPick | None:
        """As far as can be told before the model is downloaded."""
        if self._rule.shipped is None:
            return None
        shipped = ShippedPick.read(self._rule.shipped)
        is_same_model = shipped.model == self._experiment.study.model.name
        return shipped if is_same_model and shipped.question_sha256 == self._question() else None

    def _model_files(self) -> dict[str, str]:
        store, files = self._experiment.store, checkpoint_files(self._experiment.executor.folder)
        return {f.name: store.file_digest(f) for f in files if any(map(f.match, DECIDING_FILES))}

    def _question(self) -> str:
        """All that decides the pick, but for the model and the machine's arithmetic."""
        study = self._experiment.study
        sections = self._rule, study.edits, study.decoding
        return digest(
            self._saes.texts,
            [(example.prompt, example.reference) for example in self._sweep],
            [section.model_dump(exclude=PATHS, exclude_defaults=True) for section in sections],
        )

    def _pick(self) -> tuple[Direction, Choice]:
        features, dictionaries = self._candidates()
        ranked = sorted(
            zip(features, self._measure(features), strict=True),
            key=lambda pair: -(pair[1].amplify_gain + pair[1].ablate_loss),
        )
        best = ranked[0][0]
        rule = (
            f"Picked on the discovery rows of {' and '.join(self._rule.settings)}. At each layer "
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
        edits, executor = self._experiment.study.edits, self._experiment.executor
        generate, setting = self._experiment.verbs["output"], self._rule.settings[0]
        doses = edits.amplify, edits.ablate
        pairs = [[Scale(feature, dose, edits.at) for dose in doses] for feature in features]
        arms: list[Arm] = [None, *(arm for pair in pairs for arm in pair)]
        requests = {id(a): [Request(generate, a, (e.prompt, 0)) for e in self._sweep] for a in arms}
        executor.run(chain(*requests.values()), [setting], f"Ranking {len(pairs)} candidates")

        def quality(arm: Arm) -> float:
            texts = [output.text for output in executor.results(requests[id(arm)], setting)]
            rows = self._experiment.scores.statistics(CHRF, texts, self._sweep, setting)
            return float(CHRF.score(rows.sum(0)))

        baseline = quality(None)
        return [
            Candidate(f.name, f.layer, quality(amplified) - baseline, baseline - quality(ablated))
            for f, (amplified, ablated) in zip(features, pairs, strict=True)
        ]
