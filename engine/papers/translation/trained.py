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
from causalcheck.engine.run.executor import Executor
from causalcheck.engine.tasks.parallel import ParallelData, ParallelTask


@dataclass(frozen=True)
class States:
    """One layer's output, each as [tokens, width]."""

    translating: Tensor
    other: Tensor
    """These two are at the last token of the prompts."""
    training: Tensor


class TrainedSaes:
    def __init__(self, executor: Executor, rule: Selection, data: ParallelData) -> None:
        self._executor, self._rule, self._chat = executor, rule, data.defaults.prompts.form
        tasks = [ParallelTask(name, data) for name in rule.settings]
        translating, others = (
            [example for task in tasks for example in task.discovery(templates=templates)]
            for templates in (None, rule.other_tasks)
        )
        self._translating = [example.prompt for example in translating]
        self._others = [example.prompt for example in others]
        self._translated = [example.prompt + example.answer(False) for example in translating]
        self.states_key = digest(
            executor.identity,
            [self._translating, self._others, self._translated, self._chat],
            source_digest("features/*.py", "papers/translation/trained.py"),
        )

    @cached_property
    def key(self) -> str:
        return digest(self.states_key, self._rule.training.model_dump(), version("sae-lens"))

    def read(self, layers: Sequence[int]) -> dict[int, States]:
        states = self._executor.model.activations(
            self._translating + self._others + self._translated,
            layers,
            "all",
            chat=self._chat,
            progress=self._executor.label("Reading the discovery prompts"),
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
        def train(folder: Path) -> None:
            hidden = (states or self.read([layer])[layer]).training
            label = self._executor.label(f"Training an SAE for layer {layer}")
            train_sae(hidden, layer, self._rule.training, folder, label)

        sae = Sae.load(self._executor.store.dictionary(self.key, f"layer_{layer}", train))
        sae.name = "trained SAE"
        return sae
