"""A study's transcoders: the published ones that it names, or small ones trained once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from pydantic import TypeAdapter

from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import TrainedDictionary
from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.features.origin import check_made_for
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.features.transcoder_source import TranscoderSource
from causalcheck.engine.features.transcoder_training import train_transcoder
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.entities.sections import TranscoderSection
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.run.executor import Executor

QUALITY = TypeAdapter(list[TrainedDictionary])
HELD_OUT_ONE_IN, TEXTS_A_READ = 10, 64
SITES: Sequence[ReadPoint] = "mlp_normalized", "mlp_output"


@dataclass(frozen=True)
class Loaded:
    transcoders: Transcoders
    key: str
    trained: Sequence[TrainedDictionary] = ()
    """How well each reconstructs texts that were held out of its training."""

    def __post_init__(self) -> None:
        self.transcoders.sha256 = self.key  # which spares every run the hashing of their weights


def published(executor: Executor, source: TranscoderSource, models: Sequence[str]) -> Loaded:
    transcoders = source.load()
    for each in transcoders.values():
        check_made_for(f"The set of {source.label}", each.made_for, models)
    files = [executor.store.file_digest(file) for file in source.local_files()]
    name = files or [source.source, str(source.revision), *source.ids, version("sae-lens")]
    return Loaded(transcoders, digest(name, source_digest("features/*.py")))


def trained(executor: Executor, rule: TranscoderSection, texts: Sequence[str]) -> Loaded:
    if len(texts) < 2 * HELD_OUT_ONE_IN:
        raise CausalcheckError(
            f"There are {len(texts)} texts to train transcoders on. Set transcoders.corpus, or "
            "raise entities.discovery_pairs."
        )
    key = digest(
        [executor.identity, texts, rule.layers, rule.training.model_dump(), version("sae-lens")],
        source_digest("features/transcoder*.py", "papers/entities/dictionaries.py"),
    )
    folder = executor.store.dictionary(
        key, "transcoders", lambda into: _train(executor, rule, texts, into)
    )
    transcoders = Transcoders.load(folder, [f"layer_{layer}" for layer in rule.layers])
    return Loaded(transcoders, key, QUALITY.validate_json((folder / "quality.json").read_bytes()))


def _train(executor: Executor, rule: TranscoderSection, texts: Sequence[str], folder: Path) -> None:
    encoded = executor.model.tokenizer.encode(sorted(texts, key=digest), chat=False)
    held_out = sum(len(tokens) - 1 for tokens in encoded[: len(encoded) // HELD_OUT_ONE_IN])
    quality = []
    with progress_bar(executor.label("Training transcoders"), len(rule.layers)) as bar:
        for layer, states in _states(executor, encoded, rule.layers, folder):
            name = f"layer_{layer}"
            training, targets = states[held_out:].chunk(2, dim=1)
            train_transcoder(training, targets, layer, rule.training, folder / name)
            transcoder = Transcoders.load(folder, [name])[layer]
            inputs, outputs = states[:held_out].chunk(2, dim=1)
            active, bias = transcoder.encode(inputs), targets.mean(0)
            error = (active @ transcoder.W_dec + bias - outputs).square().sum()
            explained = float(1 - error / (outputs - outputs.mean(0)).square().sum())
            count = float((active > 0).sum() / len(active))
            quality.append(
                TrainedDictionary(layer, len(transcoder), len(training), explained, count)
            )
            bar.update()
    (folder / "quality.json").write_bytes(QUALITY.dump_json(quality))


def _states(
    executor: Executor, encoded: Sequence[Tokens], layers: Sequence[int], folder: Path
) -> Iterator[tuple[int, torch.Tensor]]:
    """Each MLP's input beside its output. They take gigabytes in all, so they wait on disk."""
    with TemporaryDirectory(dir=folder.parent) as scratch:
        label = executor.label("Reading the transcoders' training texts")
        with progress_bar(label, len(encoded)) as bar:
            for some in batched(encoded, TEXTS_A_READ, strict=False):
                rows, positions = [Row(t, 0) for t in some], [range(1, len(t)) for t in some]
                read = executor.model.read(rows, positions, layers, sites=SITES)
                for layer, by_text in read.items():
                    with Path(scratch, str(layer)).open("ab") as file:
                        file.write(torch.cat(by_text).numpy().data)
                bar.update(len(some))
        for layer in layers:
            values = torch.from_numpy(np.fromfile(Path(scratch, str(layer)), np.float32))
            yield layer, values.view(-1, 2 * executor.model.network.width)
