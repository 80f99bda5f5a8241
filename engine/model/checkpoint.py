"""Finding a model's files, without loading them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import cached_file, hub_errors
from causalcheck.engine.model.adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter, read_adapter
from causalcheck.engine.model.architecture import ARCHITECTURES, Shape

FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt"]
SECOND_COPY = "consolidated*"
"""Mistral's repositories hold their weights twice."""
CONFIG = "config.json"
VOCABULARIES = ["tokenizer.json", "tokenizer.model", "vocab.json"]


def find_checkpoint(
    name: str | Path, revision: str | None = None, download: bool = True, key: str = "model.name"
) -> Path:
    """The folder of a model or a LoRA adapter that the engine can run, downloaded if need be.

    `key` is where the user has named it, for errors.
    """
    folder = _folder(name, revision, download, key)
    adapter = read_adapter(folder, name)
    if adapter and not (folder / ADAPTER_WEIGHTS).is_file():
        raise CausalcheckError(
            f"The LoRA adapter '{name}' has no {ADAPTER_WEIGHTS}. Save it in that format."
        )
    if adapter and not _has_weights(folder):
        base = base_name(adapter)
        try:
            check_architecture(base, _folder(base, adapter.revision, download, key))
        except CausalcheckError as error:
            raise CausalcheckError(
                f"The LoRA adapter '{name}' needs the base model that its {ADAPTER_CONFIG} "
                f"names. {error}"
            ) from error
    check_architecture(name, base_of(folder))
    return folder


def is_downloaded(name: str, revision: str | None = None) -> bool:
    folder = on_disk(name, revision)
    try:
        return folder is not None and base_of(folder).is_dir()
    except CausalcheckError:  # `find_checkpoint` downloads the base, or says what is wrong
        return False


def base_of(folder: Path) -> Path:
    """The folder with the model's own weights: this one, unless it holds an adapter alone."""
    if _has_weights(folder) or not (adapter := read_adapter(folder, folder)):
        return folder
    name = base_name(adapter)
    if not (base := on_disk(name, adapter.revision)):
        raise CausalcheckError(
            f"The base model '{name}' of the adapter in {folder} is not on disk. Download it, or "
            "load the adapter with Model.load."
        )
    if (base / ADAPTER_CONFIG).is_file():
        raise CausalcheckError(
            f"The base model '{name}' of the adapter in {folder} holds an adapter too. Merge that "
            "one into its weights with PEFT's merge_and_unload()."
        )
    return base


def tokenizer_folder(folder: Path) -> Path:
    """An adapter may bring a tokenizer, with the chat template that it was trained on."""
    return folder if any((folder / name).is_file() for name in VOCABULARIES) else base_of(folder)


def config_of(folder: Path) -> dict[str, Any]:
    return _config(folder, base_of(folder))


def shape_of(folder: Path) -> Shape:
    whole = config_of(folder)
    architecture = ARCHITECTURES[whole["model_type"]]
    config = {**architecture.defaults, **whole.get("text_config", whole)}
    if "n_embd" in config and not config.get("n_inner"):  # GPT-2's default
        config["n_inner"] = 4 * config["n_embd"]
    if missing := [key for key in architecture.sizes if not config.get(key)]:
        raise CausalcheckError(f"The {CONFIG} of the model in {folder} lacks {missing[0]}. Add it.")
    return Shape(*(config[key] for key in architecture.sizes))


def depth_of(folder: Path) -> int:
    return shape_of(folder).layers


def checkpoint_files(folder: Path) -> list[Path]:
    """The weights, configuration and tokenizer, and an adapter's files. No two share a name."""
    files = _files(base_of(folder))
    has_tokenizer = tokenizer_folder(folder) == folder
    for name, path in _files(folder).items():
        of_tokenizer = has_tokenizer and name not in (CONFIG, "generation_config.json")
        if of_tokenizer or name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            files[name] = path
    return sorted(files.values())


def _files(folder: Path) -> dict[str, Path]:
    found = (path for pattern in FILES for path in folder.glob(pattern))
    return {path.name: path for path in found if not path.match(SECOND_COPY)}


def _has_weights(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and any(folder.glob("model*.safetensors"))


def base_name(adapter: Adapter) -> str:
    if not adapter.base:
        raise CausalcheckError(
            f"The LoRA adapter in {adapter.folder} names no base model. Set "
            f"base_model_name_or_path in its {ADAPTER_CONFIG}, or put the base model beside it."
        )
    beside = adapter.folder / adapter.base
    return str(beside) if beside.is_dir() else adapter.base


def _folder(name: str | Path, revision: str | None, download: bool, key: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if cached := on_disk(str(name), revision):
        # Transformers leaves out files that it has no use for, and the engine has none either.
        with disable_progress_bars(), suppress(CausalcheckError):
            return snapshot(str(name), revision, FILES, download, key)
        return cached
    # The configuration comes first, so that a refusal costs no download of weights.
    folder = snapshot(str(name), revision, [CONFIG, ADAPTER_CONFIG], download, key)
    if not read_adapter(folder, name):
        check_architecture(name, folder)
    return snapshot(str(name), revision, FILES, download, key)


def on_disk(name: str, revision: str | None) -> Path | None:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    for file in (CONFIG, ADAPTER_CONFIG):
        config = cached_file(name, file, revision=revision)
        if config and any(config.parent.glob("*.safetensors")):
            return config.parent
    return None


def snapshot(
    name: str, revision: str | None, patterns: list[str], download: bool, key: str
) -> Path:
    """The folder of a hub model's top-level files that match `patterns`."""
    with hub_errors("model", name, key):
        return Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=["*/*", SECOND_COPY],
                local_files_only=not download,
            )
        )


def _config(name: str | Path, folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise CausalcheckError(
            f"The model '{name}' has no readable {CONFIG}. Name a model saved by Transformers."
        ) from error
    if config.get("model_type") not in ARCHITECTURES:
        raise CausalcheckError(
            f"The model '{name}' has the architecture '{config.get('model_type')}', which the "
            f"engine cannot run. Use one of: {', '.join(ARCHITECTURES)}."
        )
    return config


def check_architecture(name: str | Path, folder: Path) -> None:
    config = _config(name, folder)
    if config.get("quantization_config"):
        raise CausalcheckError(f"The model '{name}' is quantized. Use its unquantized weights.")
    for key in ARCHITECTURES[config["model_type"]].refused:
        if config.get(key):
            raise CausalcheckError(
                f"The model '{name}' sets {key}, with which the engine cannot run a "
                f"'{config['model_type']}' model. Use one without it."
            )
