"""Finding a model's files, without loading them."""

import json
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import cached_file, hub_errors
from causalcheck.engine.model.architecture import ARCHITECTURES

FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt"]
ADAPTER = "adapter_config.json"


def find_checkpoint(name: str | Path, revision: str | None = None, download: bool = True) -> Path:
    """The folder of a model that the engine can run, downloaded if need be."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if cached := _cached_folder(str(name), revision):
            # Transformers leaves out files that it has no use for, and the engine has none either.
            folder = cached
            with disable_progress_bars(), suppress(CausalcheckError):
                folder = _snapshot(str(name), revision, FILES, download)
        else:
            # The configuration comes first, so that a refusal costs no download of weights.
            _check_architecture(
                name, _snapshot(str(name), revision, ["config.json", ADAPTER], download)
            )
            folder = _snapshot(str(name), revision, FILES, download)
    _check_architecture(name, folder)
    return folder


def is_downloaded(name: str, revision: str | None = None) -> bool:
    return Path(name).expanduser().is_dir() or _cached_folder(name, revision) is not None


def depth_of(folder: Path) -> int | None:
    config = json.loads((folder / "config.json").read_bytes())
    depth: int | None = config.get("text_config", config).get("num_hidden_layers")
    return depth


def checkpoint_files(folder: Path) -> list[Path]:
    """The weights, configuration and tokenizer."""
    return sorted(path for pattern in FILES for path in folder.glob(pattern))


def _cached_folder(name: str, revision: str | None) -> Path | None:
    config = cached_file(name, "config.json", revision=revision)
    return config.parent if config and any(config.parent.glob("*.safetensors")) else None


def _snapshot(name: str, revision: str | None, patterns: list[str], download: bool) -> Path:
    with hub_errors("model", name, "model.name"):
        return Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=["*/*"],
                local_files_only=not download,
            )
        )


def _check_architecture(name: str | Path, folder: Path) -> None:
    if adapters := sorted([*folder.glob(ADAPTER), *folder.glob("adapter_model.*")]):
        raise CausalcheckError(
            f"The model '{name}' holds a LoRA or other PEFT adapter ({adapters[0].name}), which "
            "the engine cannot apply. Merge it into the weights with PEFT's merge_and_unload(), "
            "or name a folder that holds the base model alone."
        )
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise CausalcheckError(
            f"The model '{name}' has no readable config.json. Name a model saved by Transformers."
        ) from error
    if config.get("model_type") not in ARCHITECTURES:
        raise CausalcheckError(
            f"The model '{name}' has the architecture '{config.get('model_type')}', which the "
            f"engine cannot run. Use one of: {', '.join(ARCHITECTURES)}."
        )
    if config.get("quantization_config"):
        raise CausalcheckError(f"The model '{name}' is quantized. Use its unquantized weights.")
