"""Where each family of models keeps its parts. The layers themselves stay Transformers' own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Gain = Literal["after_rounding", "before_rounding", "plus_one"]
"""How an RMS norm applies its weight: to values in the model's dtype, in fp32, or as 1 + weight."""


@dataclass(frozen=True)
class Architecture:
    """Names of modules, first in the decoder and then in each layer, and of configuration keys."""

    embedding: str = "embed_tokens"
    learned_positions: str | None = None
    """A table that is added to the embedding. A family without one has `rotary_emb`."""
    layers: str = "layers"
    final_norm: str = "norm"

    attention: str = "self_attn"
    attention_norm: str | None = "input_layernorm"
    value_projection: str = "v_proj"
    """Its last outputs are the values, of each head in turn if `fused_by_head`."""
    fused_by_head: bool = False
    output_projection: str = "o_proj"
    mlp_norm: str | None = "post_attention_layernorm"
    """The norm that the MLP reads through."""
    down_projection: str = "mlp.down_proj"
    output_norms: tuple[str, str] | None = None
    """Those that the attention's and the MLP's outputs pass on their way to the residual stream."""
    gain: Gain = "after_rounding"
    large_scores: bool = False
    """Whether attention scores are so large that their rounding in fp32 shows in the logits."""

    sizes: tuple[str, str, str] = ("num_hidden_layers", "num_attention_heads", "intermediate_size")
    """The keys for the number of layers, and of heads and neurons in each."""
    defaults: Mapping[str, int] = field(default_factory=dict)
    """For sizes that published configurations leave out."""
    refused: tuple[str, ...] = ()
    """Keys that make it a model of another kind."""


OUTPUT_NORMS = "post_attention_layernorm", "post_feedforward_layernorm"
GEMMA2 = Architecture(
    mlp_norm="pre_feedforward_layernorm", output_norms=OUTPUT_NORMS, gain="plus_one"
)
GEMMA3 = replace(
    GEMMA2, defaults={"num_hidden_layers": 26, "num_attention_heads": 8, "intermediate_size": 9216}
)
ARCHITECTURES = {
    "llama": Architecture(),
    "gemma2": GEMMA2,
    "gemma3": GEMMA3,
    "gemma3_text": GEMMA3,
    "gpt2": Architecture(
        embedding="wte",
        learned_positions="wpe",
        layers="h",
        final_norm="ln_f",
        attention="attn",
        attention_norm="ln_1",
        value_projection="c_attn",
        output_projection="c_proj",
        mlp_norm="ln_2",
        down_projection="mlp.c_proj",
        sizes=("n_layer", "n_head", "n_inner"),
        refused=("add_cross_attention",),
    ),
    "gpt_neox": Architecture(
        embedding="embed_in",
        final_norm="final_layer_norm",
        attention="attention",
        value_projection="query_key_value",
        fused_by_head=True,
        output_projection="dense",
        down_projection="mlp.dense_4h_to_h",
        large_scores=True,
    ),
    "mistral": Architecture(refused=("layer_types",)),
    "olmo2": Architecture(
        attention_norm=None, mlp_norm=None, output_norms=OUTPUT_NORMS, gain="before_rounding"
    ),
    "phi3": Architecture(value_projection="qkv_proj"),
    "qwen2": Architecture(),
    "qwen3": Architecture(),
}
"""By the `model_type` of a model's configuration."""


@dataclass(frozen=True)
class Shape:
    """A model's number of layers, and of heads and neurons in each."""

    layers: int
    heads: int
    neurons: int
