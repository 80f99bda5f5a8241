"""Sparse autoencoders, read by sae-lens."""

import re
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import Normalization, SaeFeature, SublayerFeature
from causalcheck.engine.features.source import SPARSIFY_ID, SaeSource

ARCHITECTURES = ("standard", "jumprelu", "topk")
SaePoint = Literal["output", "head", "attention", "mlp"]
MODULE = r"(?:model\.|transformer\.|gpt_neox\.)?(?:language_model\.)?(?:layers|h)\.(\d+)"
# Names of hooks, each with its point in a layer and the distance to that layer.
SITES: dict[str, tuple[SaePoint, int]] = {
    r"blocks\.(\d+)\.hook_(?:resid_post|out)": ("output", 0),
    r"blocks\.(\d+)\.hook_(?:resid_pre|in)": ("output", -1),
    r"blocks\.(\d+)\.attn\.hook_z": ("head", 0),
    r"blocks\.(\d+)\.hook_attn_out": ("attention", 0),
    r"blocks\.(\d+)\.hook_mlp_out": ("mlp", 0),
    MODULE: ("output", 0),
    rf"{MODULE}\.(?:self_attn|attention|attn)": ("attention", 0),
    rf"{MODULE}\.mlp": ("mlp", 0),
}
SPARSIFY_WEIGHTS = "sae.safetensors"
LAYER_NORM_MODELS = re.compile("gpt2|pythia|gpt-neox", re.I)


class Sae:
    """A ReLU, JumpReLU or TopK autoencoder of the residual stream, or of a sublayer's output."""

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
        metadata = sae.cfg.metadata
        self.layer, self.site = _place_of(name, metadata.hook_name, layer)
        """`site` is the point in the layer whose values it encodes."""
        self.made_for: str | None = metadata.model_name
        self._before_norm = bool(re.match(MODULE, metadata.hook_name or ""))
        # TransformerLens can take the mean out of all that a model with LayerNorms adds to its
        # residual stream, and an SAE that was trained so has never seen one.
        self._centered = bool(
            (metadata.model_from_pretrained_kwargs or {}).get("center_writing_weights")
            and LAYER_NORM_MODELS.search(self.made_for or "")
            and self.site != "head"
            and normalization != "layer_norm"
        )
        if self._centered and normalization != "none":
            raise CausalcheckError(
                f"{name} was trained with center_writing_weights and '{normalization}', which the "
                "engine cannot apply together. Use an SAE that has at most one of them."
            )
        self._sae = sae

    @classmethod
    def load(cls, source: str | Path, sae_id: str | None = None, layer: int | None = None) -> Self:
        """Loads a folder saved by sae-lens or, with `sae_id`, a release or hub repository."""
        return cls.read(SaeSource(str(source), sae_id), layer)

    @classmethod
    def read(cls, source: SaeSource, layer: int | None = None) -> Self:
        sae = cls(source.load(), source.label, layer)
        # Sparsify hooks modules, though sae-lens gives them TransformerLens's names.
        if (
            re.match(SPARSIFY_ID, source.sae_id or "")
            or Path(source.name, SPARSIFY_WEIGHTS).exists()
        ):
            sae._before_norm = True
        return sae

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
        activations: Tensor = self._sae.encode(self._as_trained(hidden))
        return activations

    @torch.no_grad()
    def variance_explained(self, hidden: Tensor) -> float:
        hidden = self._as_trained(hidden)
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
        center = weights["b_dec"] * config.apply_b_dec_to_input
        if self._centered:  # an encoder whose columns sum to zero does not see the mean
            W_enc, b_enc, center = W_enc - W_enc.mean(0), b_enc - center @ W_enc, 0 * center
        make = (
            SaeFeature
            if self.site == "output"
            else partial(SublayerFeature, point=self.site, before_norm=self._before_norm)
        )
        return make(
            self.layer,
            read=W_enc[:, index],
            write=write,
            bias=float(b_enc[index]),
            threshold=float(weights["threshold"][index]) if "threshold" in weights else 0.0,
            name=f"{self.name}, feature {index}",
            index=int(index),
            center=center,
            normalization=config.normalize_activations,
            k=config.k if top_k else None,
            W_enc=W_enc.contiguous() if top_k else None,
            b_enc=b_enc if top_k else None,
        )

    def _as_trained(self, hidden: Tensor) -> Tensor:
        if self._centered:
            return hidden - hidden.mean(-1, keepdim=True)
        # For hook_z, sae-lens wants an axis of heads, which it flattens again.
        return hidden[..., None, :] if self._sae.hook_z_reshaping_mode else hidden


def _place_of(name: str, hook: str | None, expected: int | None) -> tuple[int, SaePoint]:
    if hook is None:
        if expected is None:
            raise CausalcheckError(f"{name} does not say which layer it reads. Give the layer.")
        return expected, "output"
    matches = [
        (int(match[1]) + shift, point)
        for pattern, (point, shift) in SITES.items()
        if (match := re.fullmatch(pattern, hook))
    ]
    if not matches or matches[0][0] < 0:
        raise CausalcheckError(
            f"{name} was made for '{hook}', where the engine cannot edit. Use an SAE of "
            "blocks.N.hook_resid_post, hook_attn_out, hook_mlp_out or attn.hook_z."
        )
    layer, point = matches[0]
    if expected not in (None, layer):
        raise CausalcheckError(
            f"{name} was made for the {'output' if point == 'output' else 'inside'} of layer "
            f"{layer} ('{hook}'), not layer {expected}. Change the layer, or use that layer's SAE."
        )
    return layer, point
