"""Small SAEs, trained once on the prompts of a study's selection rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.features.training import train_sae
from causalcheck.engine.papers.translation.sections import Selection
from causalcheck.engine.run.experiment import Experiment
from causalcheck.engine.tasks.parallel import ParallelTask


@dataclass(frozen=True)
class States:
    """One layer's output, each as [tokens, width]."""

    translating: Tensor
    other: Tensor
    """These two are at the last token of the prompts."""
    training: Tensor


class TrainedSaes:
    def __init__(self, experiment: Experiment, rule: Selection) -> None:
        data = experiment.tasks.parallel
        self._experiment, self._rule, self._chat = experiment, rule, data.defaults.prompts.form
        tasks = [ParallelTask(name, data) for name in rule.settings]
        translating, others = (
            [example for task in tasks for example in task.discovery(templates=templates)]
            for templates in (None, rule.other_tasks)
        )
        self._translating = [example.prompt for example in translating]
        self._others = [example.prompt for example in others]
        self._translated = [example.prompt + example.answer(False) for example in translating]
        self.texts = [self._translating, self._others, self._translated, self._chat]
        self._read_ahead: dict[int, States] = {}

    @cached_property
    def states_key(self) -> str:
        return digest(
            self._experiment.executor.identity,
            self.texts,
            source_digest("features/*.py", "papers/translation/trained.py"),
        )

    @cached_property
    def key(self) -> str:
        return digest(self.states_key, self._rule.training.model_dump(), version("sae-lens"))

    def read(self, layers: Sequence[int]) -> dict[int, States]:
        executor = self._experiment.executor
        states = executor.model.activations(
            self._translating + self._others + self._translated,
            layers,
            "all",
            chat=self._chat,
            progress=executor.label("Reading the discovery prompts"),
        )
        count, others = len(self._translating), len(self._others)
        read = {}
        for layer, by_prompt in states.items():
            last = torch.stack([tokens[-1] for tokens in by_prompt[: count + others]])
            # A prompt's first token is an attention sink, with a state far larger than any other.
            training = torch.cat([tokens[1:] for tokens in by_prompt[count:]])
            read[layer] = States(last[:count], last[count:], training)
        return read

    def load(self, layer: int, states: States | None = None) -> Sae:
        executor = self._experiment.executor

        def train(folder: Path) -> None:
            hidden = (states or self._states(layer)).training
            label = executor.label(f"Training an SAE for layer {layer}")
            train_sae(hidden, layer, self._rule.training, folder, label)

        sae = Sae.load(executor.store.dictionary(self.key, f"layer_{layer}", train))
        sae.name = "trained SAE"
        return sae

    def _states(self, layer: int) -> States:
        """SAEs are asked for from the lowest layer up, so one pass reads the rule's higher ones."""
        if layer not in self._read_ahead:
            higher = [each for each in self._rule.layers if each > layer]
            self._read_ahead = self.read([layer, *higher])
        return self._read_ahead.pop(layer)
