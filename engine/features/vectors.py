"""A feature from a file of vectors."""

import re
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.files import check_size

REMEDY = (
    "Give a safetensors, .npy, .npz, .pt or GGUF file with one vector, with a vector for each "
    "layer, or with the vectors 'read' and 'write' and, optionally, a 'bias'."
)
LAYER_NAME = re.compile(r"(?:(?:model\.)?(?:direction|layers?|blocks?)[._ ]?)?(-?\d+)", re.I)


def read_direction(path: str | Path, layer: int, depth: int | None = None) -> Direction:
    """A lone vector is a direction: its activation is the state's component along it.

    `depth`, the model's number of layers, is needed for an array with a row for each.
    """
    return read_vector(Path(path), layer, depth)[0]


def read_vector(path: Path, layer: int, depth: int | None) -> tuple[Direction, Tensor]:
    """Its direction, and the vector itself at its own length."""
    check_size(path)
    try:
        tensors = {name: tensor.float().squeeze() for name, tensor in _tensors(path).items()}
    except UnpicklingError as error:
        raise CausalcheckError(
            f"{path} holds more than tensors, and to unpickle it could run code. Save the vectors "
            "alone, as a tensor or a dictionary of tensors."
        ) from error
    except Exception as error:  # each format's library raises its own
        raise CausalcheckError(f"Cannot read {path}: {first_line(error)}. {REMEDY}") from error
    if tensors.keys() - {"bias"} == {"read", "write"}:
        bias = tensors.get("bias", torch.zeros(()))
        if tensors["read"].ndim == 1 and bias.ndim == 0:
            read, write = tensors["read"], tensors["write"]
            return Direction(layer, read, write, bias.item(), name=path.name), write
    vector = _of_layer(path, tensors, layer, depth)
    if vector is None or vector.ndim != 1:
        shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
        raise CausalcheckError(f"{path} holds {shapes}. {REMEDY}")
    if not vector.any():
        raise CausalcheckError(
            f"The vector for layer {layer} in {path} is all zeros, so it has no direction."
        )
    unit = vector / vector.norm()
    return Direction(layer, unit, unit, gated=False, name=path.name), vector


def _of_layer(
    path: Path, tensors: Mapping[str, Tensor], layer: int, depth: int | None
) -> Tensor | None:
    by_layer = {
        int(m[1]): tensor for n, tensor in tensors.items() if (m := LAYER_NAME.fullmatch(n))
    }
    if by_layer and len(by_layer) == len(tensors):
        # A negative layer counts from the end, as in repeng.
        counted = {n + depth if n < 0 and depth else n: each for n, each in by_layer.items()}
        if layer not in counted:
            raise CausalcheckError(
                f"{path} has no vector for layer {layer}. "
                f"Choose from: {', '.join(map(str, sorted(counted)))}."
            )
        return counted[layer]
    if len(tensors) != 1:
        return None
    [rows] = tensors.values()
    if rows.ndim != 2:
        return rows
    if depth is None or len(rows) not in (depth, depth + 1):
        known = f"the model has {depth} layers" if depth else "the model's depth is not given"
        raise CausalcheckError(
            f"{path} holds an array of shape {list(rows.shape)}, and {known}. Give a row for each "
            "layer, with or without a first one for the embedding, or save the one vector."
        )
    if not 0 <= layer < depth:
        raise CausalcheckError(f"There is no layer {layer}. Choose one from 0 to {depth - 1}.")
    return rows[layer + len(rows) - depth]


def _tensors(path: Path) -> Mapping[str, Tensor]:
    match path.suffix.lower():
        case ".npy":
            return {"vector": torch.from_numpy(np.load(path))}
        case ".npz":
            with np.load(path) as arrays:
                return {name: torch.from_numpy(arrays[name]) for name in arrays}
        case ".pt" | ".pth":
            saved = torch.load(path, map_location="cpu", weights_only=True)
            if isinstance(saved, list | tuple):
                saved = torch.stack(list(saved))
            named = saved if isinstance(saved, dict) else {"vector": saved}
            return {str(name): torch.as_tensor(each).detach() for name, each in named.items()}
        case ".gguf":
            import gguf

            return {
                each.name: torch.tensor(gguf.dequantize(each.data, each.tensor_type))
                for each in gguf.GGUFReader(path).tensors
            }
    return safetensors.torch.load_file(path)
