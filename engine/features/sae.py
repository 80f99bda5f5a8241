"""Sparse autoencoders, read by sae-lens."""

import re
from pathlib import Path
from typing import Any, Self, get_args

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import Normalization, SaeFeature
from causalcheck.engine.features.source import SaeSource

ARCHITECTURES = ("standard", "jumprelu", "topk")
# Names of the residual stream, each with the distance to the layer whose output it is.
SITES = {
    r"blocks\.(\d+)\.hook_(?:resid_post|out)": 0,
    r"blocks\.(\d+)\.hook_(?:resid_pre|in)": -1,
    r"(?:model\.)?(?:language_model\.)?layers\.(\d+)": 0,
}


class Sae:
    """A ReLU, JumpReLU or TopK autoencoder of the residual stream."""

    def __init__(self, sae: Any, name: str = "SAE", layer: int | None = None) -> None:
        """Wraps a sae-lens `SAE`. `layer` is checked against its site, or stands in for none."""
        architecture, normalization = sae.cfg.architecture(), sae.cfg.normalize_activations
        if architecture not in ARCHITECTURES:
            raise CausalcheckError(
                f"{name} is a '{architecture}' dictionary. Use one of: {', '.join(ARCHITECTURES)}."
            )
        if normalization not in get_args(Normalization):
            raise CausalcheckError(
                f"{name} expects inputs scaled by '{normalization}', but does not hold the scale. "
                "Fold the scale into its weights with sae-lens, and save it again."
            )
        self.name = name
        self.layer = _layer_of(name, sae.cfg.metadata.hook_name, layer)
        self.made_for: str | None = sae.cfg.metadata.model_name
        self._sae = sae

    @classmethod
    def load(cls, source: str | Path, sae_id: str | None = None, layer: int | None = None) -> Self:
        """Loads a folder saved by sae-lens or, with `sae_id`, a release or hub repository."""
        return cls.read(SaeSource(str(source), sae_id), layer)

    @classmethod
    def read(cls, source: SaeSource, layer: int | None = None) -> Self:
        return cls(source.load(), source.label, layer)

    def __len__(self) -> int:
        return int(self._sae.cfg.d_sae)

    @torch.no_grad()
    def encode(self, hidden: Tensor) -> Tensor:
        """Every feature's activation: [tokens, width] to [tokens, features]."""
        if hidden.shape[-1] != self._sae.cfg.d_in:
            raise CausalcheckError(
                f"{self.name} has width {self._sae.cfg.d_in}, but the model's width is "
                f"{hidden.shape[-1]}. Use an SAE made for this model."
            )
        activations: Tensor = self._sae.encode(hidden)
        return activations

    @torch.no_grad()
    def variance_explained(self, hidden: Tensor) -> float:
        error = (self._sae(hidden) - hidden).square().sum()
        return float(1 - error / (hidden - hidden.mean(0)).square().sum())

    @torch.no_grad()
    def feature(self, index: int) -> SaeFeature:
        if not 0 <= index < len(self):
            raise CausalcheckError(
                f"Feature {index} is out of range: {self.name} has {len(self)} features. "
                f"Choose one from 0 to {len(self) - 1}."
            )
        config = self._sae.cfg
        weights = {key: value.float().cpu() for key, value in self._sae.state_dict().items()}
        W_enc, b_enc, write = weights["W_enc"], weights["b_enc"], weights["W_dec"][index]
        if getattr(config, "rescale_acts_by_decoder_norm", False):
            norms = weights["W_dec"].norm(dim=-1)
            W_enc, b_enc, write = W_enc * norms, b_enc * norms, write / norms[index]
        top_k = config.architecture() == "topk"
        return SaeFeature(
            self.layer,
            read=W_enc[:, index],
            write=write,
            bias=float(b_enc[index]),
            threshold=float(weights["threshold"][index]) if "threshold" in weights else 0.0,
            name=f"{self.name}, feature {index}",
            index=int(index),
            center=weights["b_dec"] * config.apply_b_dec_to_input,
            normalization=config.normalize_activations,
            k=config.k if top_k else None,
            W_enc=W_enc.contiguous() if top_k else None,
            b_enc=b_enc if top_k else None,
        )


def _layer_of(name: str, site: str | None, expected: int | None) -> int:
    if site is None:
        if expected is None:
            raise CausalcheckError(f"{name} does not say which layer it reads. Give the layer.")
        return expected
    matches = [int(m[1]) + shift for p, shift in SITES.items() if (m := re.fullmatch(p, site))]
    if not matches or matches[0] < 0:
        raise CausalcheckError(
            f"{name} was made for '{site}', but edits apply to a layer's output. "
            "Use an SAE of the residual stream (blocks.N.hook_resid_post)."
        )
    if expected not in (None, matches[0]):
        raise CausalcheckError(
            f"{name} was made for the output of layer {matches[0]} ('{site}'), not layer "
            f"{expected}. Change the layer, or use that layer's SAE."
        )
    return matches[0]
