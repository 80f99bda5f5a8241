"""Where each family of models keeps its parts. The layers themselves stay Transformers' own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """Names of modules: first in the decoder, and then in each of its layers."""

    embedding: str = "embed_tokens"
    positions: str = "rotary_emb"
    layers: str = "layers"
    final_norm: str = "norm"
    attention: str = "self_attn"
    mlp_norm: str = "post_attention_layernorm"
    """The norm that the MLP reads through."""


GEMMA = Architecture(mlp_norm="pre_feedforward_layernorm")
ARCHITECTURES = {
    "llama": Architecture(),
    "gemma2": GEMMA,
    "gemma3": GEMMA,
    "gemma3_text": GEMMA,
    "qwen3": Architecture(),
}
"""By the `model_type` of a model's configuration."""
