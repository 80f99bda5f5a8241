"""The prompts and arms that the benchmarks run."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from causalcheck.engine import Direction, Model, Sae, Scale, load_study, read_parallel
from causalcheck.engine.data.example import Example
from causalcheck.engine.data.split import split
from causalcheck.engine.features.training import train_sae
from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.tasks.parallel import ParallelTask

MODEL, SETTING = "HuggingFaceTB/SmolLM2-360M-Instruct", "en2fr_en"
SPREAD, WIDE, EARLY, LATE = (8, 12, 16, 20), (4, 11, 19, 26), (2,), (28,)
PARAGRAPH_CHARACTERS = 300
RARE_SHARE = 0.02
TEMPLATES = 3

Prompts = Literal["wmt", "short", "paragraph"]
Features = Literal["sae", "rare", "dense"]


@dataclass(frozen=True)
class Workload:
    arms: int
    prompts: Prompts
    count: int
    new_tokens: int
    features: Features
    layers: tuple[int, ...]
    vocabulary: int | None = None
    """Pads the model's own with rows that are never chosen."""


WORKLOADS = {
    "sweep": Workload(9, "wmt", 64, 48, "sae", SPREAD),
    "controls": Workload(45, "wmt", 32, 48, "sae", SPREAD),
    "sentences": Workload(9, "short", 64, 48, "sae", WIDE),
    "rare": Workload(9, "short", 16, 128, "rare", LATE),
    "dense": Workload(9, "short", 32, 16, "dense", EARLY),
    "vocabulary": Workload(9, "short", 32, 16, "sae", SPREAD, vocabulary=256_000),
    "pair": Workload(2, "short", 64, 16, "dense", EARLY),
    "pair-many": Workload(2, "short", 500, 16, "dense", EARLY),
    "pair-long": Workload(2, "short", 16, 128, "dense", EARLY),
    "pair-paragraphs": Workload(2, "paragraph", 16, 16, "dense", LATE),
}


class Material:
    def __init__(self, wmt: Path, model: Model) -> None:
        self._wmt, self._model = wmt, model
        self._saes: dict[int, Sae] = {}

    def examples(self, kind: Prompts, turn: int = 0) -> list[Example]:
        """Evaluation rows of WMT24++ or, for short ones, of smol's corpus."""
        found = self._split(None if kind == "short" else self._wmt, turn)[1]
        return [e for e in found if kind != "paragraph" or len(e.source) >= PARAGRAPH_CHARACTERS]

    def prompts(self, workload: Workload) -> list[str]:
        """Where there are too few, the same sentences come again under the other templates."""
        found = (e for n in range(TEMPLATES) for e in self.examples(workload.prompts, n))
        return [example.prompt for example in islice(found, workload.count)]

    def arms(self, workload: Workload) -> list[Scale | None]:
        """The baseline, then features ablated and doubled, taken from the layers in turn."""
        ranks = range(workload.arms)
        features = (
            self._feature(workload.features, layer, rank)
            for rank, layer in product(ranks, workload.layers)
        )
        edits = (Scale(feature, dose) for feature in features for dose in (0.0, 2.0))
        return [None, *islice(edits, workload.arms - 1)]

    def _feature(self, kind: Features, layer: int, rank: int) -> Direction:
        by_prompt = self._states[layer]
        last, every = (
            torch.stack([tokens[-1] for tokens in by_prompt]),
            torch.cat([tokens[1:] for tokens in by_prompt]),
        )
        if kind == "sae":  # those most active at the prompts' last token, as discovery would find
            if layer not in self._saes:
                with tempfile.TemporaryDirectory() as folder:
                    train_sae(every, layer, Training(), Path(folder), label=None)
                    self._saes[layer] = Sae.load(folder)
            activity = self._saes[layer].encode(last).mean(0)
            return self._saes[layer].feature(int(activity.argsort(descending=True)[rank]))
        noise = torch.randn(last.shape[1], generator=torch.Generator().manual_seed(rank))
        unit, write = (v / v.norm() for v in (last.mean(0), noise))
        if kind == "dense":  # fires on every token, and moves it by about its own length
            return Direction(layer, unit, write, bias=float(every.norm(dim=-1).median()) / 2)
        threshold = float((every @ write).quantile(1 - RARE_SHARE))
        return Direction(layer, write, write, threshold=threshold)

    @cached_property
    def _states(self) -> dict[int, list[Tensor]]:
        prompts = [example.prompt for example in self._split(self._wmt)[0]]
        return self._model.activations(prompts, [*EARLY, *SPREAD, *WIDE, *LATE], "all")

    def _split(self, path: Path | None, turn: int = 0) -> list[list[Example]]:
        study = load_study("smol")
        corpus = read_parallel(str(path or study.data.path))
        rows = split(corpus, study.data.discovery_rows, study.data.seed)
        task = ParallelTask(SETTING, study.task_of.parallel)
        templates = [*task.templates[turn:], *task.templates[:turn]]
        return [task.examples(corpus, each, templates) for each in rows]
