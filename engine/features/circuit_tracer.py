"""Where circuit-tracer keeps a set of transcoders, and the three formats of its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlparse

import huggingface_hub
import numpy as np
import yaml
from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import read_text
from causalcheck.engine.hub import HubFiles, cached_file, hub_errors, snapshot_size, total
from causalcheck.engine.sizes import Size

CONFIG, LAYERS = "config.yaml", "layer_*.safetensors"
KEY = "transcoders.source"


@dataclass(frozen=True)
class HubPath:
    repository: str
    path: str
    revision: str | None

    @classmethod
    def parse(cls, reference: str) -> Self:
        """`owner/name/path@revision`, or `hf://owner/name/path?revision=revision`."""
        if reference.startswith("hf://"):
            address = urlparse(reference)
            name, [revision, *_] = (
                address.netloc + address.path,
                parse_qs(address.query).get("revision", [""]),
            )
        else:
            name, _, revision = reference.partition("@")
        parts = name.rstrip("/").split("/")
        return cls("/".join(parts[:2]), "/".join(parts[2:]), revision or None)

    def within(self, file: str) -> str:
        return f"{self.path}/{file}" if self.path else file


@dataclass(frozen=True)
class Described:
    """What a set's config.yaml says."""

    file: Path
    hooks: tuple[str, str]
    model: str | None
    is_relu: bool
    listed: list[Path | HubFiles] | None
    """A file for each layer from 0. Without the list, they lie beside this file."""


@dataclass(frozen=True)
class TranscoderSet:
    source: str
    """A folder, or a place on the hub."""

    @property
    def on_the_hub(self) -> HubPath | None:
        return None if Path(self.source).is_dir() else HubPath.parse(self.source)

    def is_downloaded(self) -> bool:
        if (config := self._config_on_disk()) is None:
            return False
        if (listed := _described(config).listed) is not None:
            return all(isinstance(each, Path) or each.is_downloaded() for each in listed)
        return self.on_the_hub is None or any(config.parent.glob(LAYERS))

    def size(self) -> Size | None:
        if (config := self._config_on_disk()) and self.is_downloaded():
            listed = _described(config).listed or list(config.parent.glob(LAYERS))
            return total(_size_on_disk(each) for each in listed)
        return None

    def ask(self) -> Size | None:
        if (listed := self.described().listed) is not None:
            return total(each.ask() for each in listed if isinstance(each, HubFiles))
        if (place := self.on_the_hub) is None:
            return Size(0)
        with hub_errors("transcoder set", place.repository, KEY):
            wanted = [place.within(LAYERS)]
            return snapshot_size(place.repository, revision=place.revision, allow_patterns=wanted)

    def described(self) -> Described:
        """It comes first, so that a set which cannot be run costs no download of weights."""
        with disable_progress_bars():
            return _described(self._folder(CONFIG) / CONFIG)

    def files(self, described: Described) -> dict[int, Path]:
        """By layer, downloaded if need be."""
        if described.listed is not None:
            paths = (
                each if isinstance(each, Path) else each.fetch()[0] for each in described.listed
            )
            return dict(enumerate(paths))
        folder = self._folder(CONFIG, LAYERS)
        numbered = ((f.stem.removeprefix("layer_"), f) for f in sorted(folder.glob(LAYERS)))
        if not (found := {int(layer): file for layer, file in numbered if layer.isdecimal()}):
            raise CausalcheckError(
                f"{self.source} has no {LAYERS}, and its {CONFIG} lists no `transcoders`. Name "
                "the folder that holds one set."
            )
        return found

    def _config_on_disk(self) -> Path | None:
        if place := self.on_the_hub:
            return cached_file(place.repository, place.within(CONFIG), revision=place.revision)
        return Path(self.source, CONFIG)

    def _folder(self, *patterns: str) -> Path:
        if (place := self.on_the_hub) is None:
            return Path(self.source)
        with hub_errors("transcoder set", place.repository, KEY):
            root = huggingface_hub.snapshot_download(
                place.repository,
                revision=place.revision,
                allow_patterns=list(map(place.within, patterns)),
            )
        if not Path(root, place.path, CONFIG).is_file():
            raise CausalcheckError(
                f"The repository '{place.repository}' has no {place.within(CONFIG)}. Give {KEY} "
                "as owner/name/folder, with the folder that holds one set."
            )
        return Path(root, place.path)


def _size_on_disk(file: Path | HubFiles) -> Size | None:
    if isinstance(file, HubFiles):
        return file.size()
    return Size(file.stat().st_size) if file.is_file() else None


def _described(file: Path) -> Described:
    text = read_text(file)
    try:
        config = yaml.safe_load(text)
        kind, activation = config["model_kind"], config.get("activation")
        hooks = config["feature_input_hook"], config["feature_output_hook"]
        names = config.get("transcoders")
        if not (names is None or (isinstance(names, list) and names)):
            raise ValueError("`transcoders` is not a list of files")
        listed = names and [_listed_file(name, file.parent) for name in names]
    except Exception as error:  # YAML's, and those of a key that is missing
        raise CausalcheckError(
            f"Cannot read the transcoders in {file.parent}: {first_line(error)}. Give "
            f"circuit-tracer's {CONFIG}, with model_kind and the two hooks."
        ) from error
    if kind != "transcoder_set" or activation == "topk":
        raise _cannot_be_run(file.parent)
    return Described(file, hooks, config.get("model_name"), activation == "relu", listed)


def _listed_file(name: str, folder: Path) -> Path | HubFiles:
    if name.startswith("hf://"):
        place = HubPath.parse(name)
        return HubFiles("transcoder", place.repository, (place.path,), KEY, "model", place.revision)
    # circuit-tracer starts from the working folder, which need not be the same in another run.
    return folder / name if (folder / name).is_file() else Path(name)


def read_layer(file: Path, is_relu: bool) -> dict[str, Any]:
    """By the names of a `Transcoder`'s fields."""
    import safetensors.torch
    import torch

    try:
        if file.suffix == ".npz":  # Gemma Scope
            with np.load(file) as arrays:
                weights = {name: torch.from_numpy(arrays[name]) for name in arrays}
            weights["W_enc"] = weights["W_enc"].T
        elif "w_enc" in (weights := safetensors.torch.load_file(file)):  # Gemma Scope 2
            weights |= {"W_enc": weights["w_enc"].T, "W_dec": weights["w_dec"]}
            if "affine_skip_connection" in weights:
                weights["W_skip"] = weights["affine_skip_connection"].T
        else:
            threshold = None if is_relu else weights.get("activation_function.threshold")
            weights["threshold"] = torch.zeros(()) if threshold is None else threshold
        found = {name: weights[name] for name in ("W_enc", "b_enc", "threshold", "W_dec")}
    except Exception as error:  # numpy's, safetensors', and those of a key that is missing
        raise CausalcheckError(
            f"Cannot read the transcoder {file}: {first_line(error)}. Give a file of "
            "circuit-tracer, Gemma Scope or Gemma Scope 2."
        ) from error
    if "k" in weights:
        raise _cannot_be_run(file.parent)
    return found | {name: weights.get(name) for name in ("b_dec", "W_skip")}


def _cannot_be_run(folder: Path) -> CausalcheckError:
    return CausalcheckError(
        f"{folder} does not hold a ReLU or JumpReLU 'transcoder_set'. Cross-layer and TopK "
        "transcoders cannot be run."
    )
