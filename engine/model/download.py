"""A model as one of a run's downloads: whether it is whole, its size, and its dimensions."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.hub import Download, hub_errors, snapshot_size, total
from causalcheck.engine.model.adapter import ADAPTER_CONFIG, read_adapter
from causalcheck.engine.model.architecture import ARCHITECTURES
from causalcheck.engine.model.checkpoint import (
    CONFIG,
    FILES,
    SECOND_COPY,
    base_name,
    base_of,
    check_architecture,
    config_of,
    find_checkpoint,
    is_downloaded,
    on_disk,
    shape_of,
    snapshot,
)
from causalcheck.engine.sizes import MODELS, Dimensions, Size

SHARDS = "model.safetensors.index.json"


@dataclass(frozen=True)
class ModelDownload(Download):
    name: str
    revision: str | None = None
    what: str = "model"
    key: str = "model.name"
    """Where the user has named it, for errors."""
    patterns: ClassVar[list[str]] = FILES

    @property
    def label(self) -> str:
        return f"{self.what} {self.name}"

    def is_downloaded(self) -> bool:
        folder = on_disk(self.name, self.revision)
        if folder is None or not is_downloaded(self.name, self.revision):
            return False
        return Path(self.name).expanduser().is_dir() or _has_every_shard(base_of(folder))

    def fetch(self) -> Path:
        return find_checkpoint(self.name, self.revision, key=self.key)

    def size(self) -> Size | None:
        if (folder := on_disk(self.name, self.revision)) and self.is_downloaded():
            return Size(sum(file.stat().st_size for file in base_of(folder).glob("*.safetensors")))
        return MODELS[self.name][1] if self.name in MODELS else None

    def ask(self) -> Size | None:
        if base := self._base(folder := self._configuration()):
            return total([self._left(), Size(0) if base.is_downloaded() else base.ask()])
        check_architecture(self.name, folder)
        return self._left()

    def dimensions(self) -> Dimensions:
        """Of a model that is neither on disk nor bundled, it gets the configuration alone."""
        if self.is_downloaded():
            return _dimensions(base_of(on_disk(self.name, self.revision) or Path()))
        if self.name in MODELS:
            return MODELS[self.name][0]
        base = self._base(folder := self._configuration())
        return base.dimensions() if base else _dimensions(folder)

    def _configuration(self) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        with disable_progress_bars():
            return snapshot(self.name, self.revision, [CONFIG, ADAPTER_CONFIG], True, self.key)

    def _base(self, folder: Path) -> ModelDownload | None:
        """If it is a LoRA adapter alone."""
        if (folder / CONFIG).is_file() or not (adapter := read_adapter(folder, self.name)):
            return None
        return ModelDownload(base_name(adapter), adapter.revision, self.what, self.key)

    def _left(self) -> Size:
        if Path(self.name).expanduser().is_dir():
            return Size(0)
        with hub_errors("model", self.name, self.key):
            return snapshot_size(
                self.name,
                revision=self.revision,
                allow_patterns=self.patterns,
                ignore_patterns=["*/*", SECOND_COPY],
            )


def _has_every_shard(folder: Path) -> bool:
    """A download that was interrupted leaves some."""
    if not (folder / SHARDS).is_file():
        return not any(folder.glob("model-*-of-*.safetensors"))
    shards = json.loads((folder / SHARDS).read_bytes())["weight_map"].values()
    return all((folder / name).is_file() for name in set(shards))


def _dimensions(folder: Path) -> Dimensions:
    from transformers import CONFIG_MAPPING

    given, shape = config_of(folder), shape_of(folder)
    # Transformers' class knows the defaults, and each family's names for the sizes.
    config = CONFIG_MAPPING[given["model_type"]].from_dict(given).get_text_config()
    return Dimensions(
        shape.layers,
        config.hidden_size,
        shape.neurons,
        shape.heads,
        key_heads=getattr(config, "num_key_value_heads", None) or shape.heads,
        head_size=getattr(config, "head_dim", None) or config.hidden_size // shape.heads,
        vocabulary=config.vocab_size,
        is_gated=ARCHITECTURES[given["model_type"]].down_projection.endswith("down_proj"),
        is_tied=bool(config.tie_word_embeddings),
    )
