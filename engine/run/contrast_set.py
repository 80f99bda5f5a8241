"""The two sides of a difference of means: two files of texts, or the two answers of each pair."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from causalcheck.engine.data.copies import gist
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.messages import messages_in
from causalcheck.engine.data.table import read_prompts
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokenizer, Tokens
from causalcheck.engine.study.sections import Feature
from causalcheck.engine.tasks.table import TableSection, TableTask
from causalcheck.engine.tasks.task import Task

if TYPE_CHECKING:
    from causalcheck.engine.run.experiment import Experiment

Sides = tuple[Tensor, Tensor]
"""The positive states and the negative ones, each as [texts, width]."""


class ContrastSet:
    def __init__(self, experiment: Experiment, keys: Feature) -> None:
        self._experiment, self._keys = experiment, keys
        if keys.positive and keys.positive == keys.negative:
            raise CausalcheckError("feature.positive and feature.negative are one file. Give two.")

    @property
    def description(self) -> str:
        keys = self._keys
        if keys.pairs:
            return (
                f"The mean state where the first answer of {len(self._pairs)} pairs of "
                f"{keys.pairs.name} differs from the second, less that where the second does"
            )
        assert keys.positive is not None
        assert keys.negative is not None
        return (
            f"The mean last-token state of the prompts in {keys.positive.name}, less that of those "
            f"in {keys.negative.name}"
        )

    @cached_property
    def rows(self) -> list[list[tuple[Row, range]]]:
        """For each side, each text's tokens and those of them that are read."""
        tokenizer, chat = self._experiment.executor.tokenizer, self._experiment.study.prompts.form
        if not self._keys.pairs:
            encoded = (tokenizer.encode(self._wrapped(texts), chat) for texts in self._texts)
            return [
                [(Row(each, 0), range(len(each) - 1, len(each))) for each in side]
                for side in encoded
            ]
        return [
            list(side)
            for side in zip(*(self._pair(tokenizer, e) for e in self._pairs), strict=True)
        ]

    def states(self, layers: Sequence[int]) -> dict[int, Sides]:
        rows, places = zip(*self.rows[0], *self.rows[1], strict=True)
        read, count = self._experiment.executor.model.read(rows, places, layers), len(self.rows[0])
        means = {layer: torch.stack([each.mean(0) for each in read[layer]]) for layer in layers}
        return {layer: (both[:count], both[count:]) for layer, both in means.items()}

    def check_unseen(self, task: Task, examples: Sequence[Example]) -> None:
        keys = self._keys
        files = (
            {keys.pairs: [e.prompt for e in self._pairs]}
            if keys.pairs
            else {
                file: [*texts, *self._wrapped(texts)]
                for file, texts in zip((keys.positive, keys.negative), self._texts, strict=True)
            }
        )
        for file, texts in files.items():
            seen = set(map(gist, texts))
            for each in examples:
                if not seen.isdisjoint(map(gist, [each.prompt, each.source, *each.cells])):
                    raise CausalcheckError(
                        f"Row {each.id} of {task.name} would evaluate the feature, and is in "
                        f"{file} too, which makes it. Remove it from one of them."
                    )

    @cached_property
    def _texts(self) -> list[list[str]]:
        return [read_prompts(file) for file in (self._keys.positive, self._keys.negative) if file]

    def _wrapped(self, texts: Sequence[str]) -> list[str]:
        template = self._keys.prompt or "{text}"
        return [text if messages_in(text) else template.format(text=text) for text in texts]

    @cached_property
    def _pairs(self) -> list[Example]:
        """If the file is a task's too, its discovery rows alone."""
        keys, study, tasks = self._keys, self._experiment.study, self._experiment.tasks
        section = TableSection.model_validate(
            {"kind": "table", "path": keys.pairs, "prompt": keys.prompt, "answers": keys.answers}
            | {"metric": "logit_difference", "discovery_rows": 0}
        )
        defaults = tasks.parallel.defaults
        whole = replace(defaults, data=defaults.data.model_copy(update={"limit": None}))
        pairs = TableTask("feature", section, whole).evaluation()
        for task in tasks.values():
            if getattr(study.tasks.get(task.key), "path", None) == keys.pairs:
                held_out = {example.id for example in task.discovery()}
                pairs = [pair for pair in pairs if pair.id in held_out]
        return pairs

    def _pair(self, tokenizer: Tokenizer, example: Example) -> list[tuple[Row, range]]:
        """Each answer is read where it differs from the other: at the letter of "(A)" or "(B)"."""
        chat = self._experiment.study.prompts.form
        right, wrong = example.answers(chat)
        [(prompt, *answers)] = tokenizer.encode_answers([example.prompt], [right], [wrong], chat)
        shortest = min(map(len, answers))
        start = min(_common_start(*answers), shortest - 1)
        end = min(_common_start(*(answer[::-1] for answer in answers)), shortest - start - 1)
        return [
            (Row(prompt + answer, 0), range(len(prompt) + start, len(prompt) + len(answer) - end))
            for answer in answers
        ]


def _common_start(first: Tokens, second: Tokens) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
