"""A feature from a safetensors or NumPy file."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.direction import Direction

REMEDY = (
    "Give a safetensors, .npy or .npz file with one vector, or with the vectors 'read' and 'write' "
    "and, optionally, a 'bias'."
)


def read_direction(path: str | Path, layer: int) -> Direction:
    """A lone vector is a direction: its activation is the state's component along it."""
    path = Path(path)
    try:
        tensors = {name: tensor.float().squeeze() for name, tensor in _tensors(path).items()}
    except (OSError, SafetensorError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise CausalcheckError(f"Cannot read {path}: {first_line(error)}. {REMEDY}") from error
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    bias = tensors.pop("bias", torch.zeros(()))
    if is_lone := len(shapes) == len(tensors) == 1:
        [vector] = tensors.values()
        tensors = dict.fromkeys(["read", "write"], vector / vector.norm())
    is_pair = tensors.keys() == {"read", "write"} and tensors["read"].ndim == 1
    if not is_pair or bias.ndim:
        raise CausalcheckError(f"{path} holds {shapes}. {REMEDY}")
    read, write = tensors["read"], tensors["write"]
    return Direction(layer, read, write, bias.item(), gated=not is_lone, name=path.name)


def _tensors(path: Path) -> dict[str, Tensor]:
    match path.suffix.lower():
        case ".npy":
            return {path.stem: torch.from_numpy(np.load(path))}
        case ".npz":
            with np.load(path) as arrays:
                return {name: torch.from_numpy(arrays[name]) for name in arrays}
    return safetensors.torch.load_file(path)
