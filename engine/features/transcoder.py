"""Transcoders: dictionaries that read a layer's MLP input and write to its output."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import ReadPoint, TranscoderFeature
from causalcheck.engine.padding import pad_rows


@dataclass(frozen=True, eq=False, repr=False)
class Transcoder:
    """ReLU or JumpReLU. It stays in host memory, and a device gets only the rows in use."""

    layer: int
    site: ReadPoint
    W_enc: Tensor  # [features, width], like W_dec, so that a feature's rows are contiguous
    b_enc: Tensor
    threshold: Tensor
    W_dec: Tensor
    made_for: str | None = None
    """The model that its files name."""
    b_dec: Tensor | None = None
    W_skip: Tensor | None = None
    """[output, input]. An edit needs neither; an attribution graph's error terms need both."""

    def __post_init__(self) -> None:
        for name in ("W_enc", "b_enc", "threshold", "W_dec", "b_dec", "W_skip"):
            if (weights := getattr(self, name)) is not None:
                object.__setattr__(self, name, weights.detach().float().contiguous())
        object.__setattr__(self, "threshold", self.threshold.expand_as(self.b_enc))
        if self.W_enc.shape != self.W_dec.shape or len(self.W_enc) != len(self.b_enc):
            raise CausalcheckError(
                f"The transcoder of layer {self.layer} has an encoder of {tuple(self.W_enc.shape)} "
                f"and a decoder of {tuple(self.W_dec.shape)}. Use per-layer transcoders of the MLP."
            )

    def __len__(self) -> int:
        return len(self.b_enc)

    @property
    def width(self) -> int:
        return self.W_enc.shape[1]

    @cached_property
    def decoder_norms(self) -> Tensor:
        norms: Tensor = self.W_dec.norm(dim=-1)
        return norms

    def encode(self, inputs: Tensor) -> Tensor:
        """Every feature's activation, [tokens, features], on the device of `inputs`."""
        weights, bias, threshold = (w.to(inputs) for w in (self.W_enc, self.b_enc, self.threshold))
        return jump_relu((pad_rows(inputs) @ weights.T)[: len(inputs)] + bias, threshold)

    def feature(self, index: int) -> TranscoderFeature:
        self.check_index(index)
        return TranscoderFeature(
            self.layer,
            read=self.W_enc[index],
            write=self.W_dec[index],
            bias=float(self.b_enc[index]),
            threshold=float(self.threshold[index]),
            name=f"transcoder feature {index}",
            reads=self.site,
        )

    def check_index(self, index: int) -> None:
        if not 0 <= index < len(self):
            raise CausalcheckError(
                f"Feature {index} is out of range: the transcoder of layer {self.layer} has "
                f"{len(self)} features. Choose one from 0 to {len(self) - 1}."
            )


class Transcoders(Mapping[int, Transcoder]):
    """By layer."""

    def __init__(self, transcoders: Iterable[Transcoder]) -> None:
        listed = sorted(transcoders, key=lambda transcoder: transcoder.layer)
        self._by_layer = {transcoder.layer: transcoder for transcoder in listed}
        if len(self._by_layer) < len(listed) or len({each.site for each in listed}) != 1:
            raise CausalcheckError("Give one transcoder a layer, all reading the same site.")
        self.site: ReadPoint = listed[0].site

    @classmethod
    def load(cls, source: str | Path, ids: Sequence[str] = ()) -> Transcoders:
        """circuit-tracer's folder or hub repository or, with `ids`, anything sae-lens reads."""
        from causalcheck.engine.features.transcoder_source import TranscoderSource

        return TranscoderSource(str(source), tuple(ids)).load()

    def __getitem__(self, layer: int) -> Transcoder:
        return self._by_layer[layer]

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_layer)

    def __len__(self) -> int:
        return len(self._by_layer)

    @cached_property
    def sha256(self) -> str:
        hashed = hashlib.sha256(f"{self.site} {list(self)}".encode())
        for each in self.values():
            for weights in (each.W_enc, each.b_enc, each.threshold.contiguous(), each.W_dec):
                hashed.update(weights.numpy().data)
            for extra in (each.b_dec, each.W_skip):
                hashed.update(b"none" if extra is None else extra.numpy().data)
        return hashed.hexdigest()


def jump_relu(value: Tensor, threshold: Tensor) -> Tensor:
    return torch.relu(value) * (value > threshold)
