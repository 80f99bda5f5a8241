"""Runs circuit-tracer 0.4.1 (decoderesearch/circuit-tracer), in an environment of its own.

python tests/circuit_tracer_oracle.py record tests/stored/circuit-tracer
python tests/circuit_tracer_oracle.py record_graphs tests/stored/circuit-tracer
python tests/circuit_tracer_oracle.py validate GRAPH_JSON
python tests/circuit_tracer_oracle.py time FOLDER   # benchmarks/steering.py does this
python tests/circuit_tracer_oracle.py time_graph FOLDER   # and benchmarks/graphs.py this

A folder holds a Gemma 2 or a Llama in model/, and its transcoders in transcoders/.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
import yaml
from circuit_tracer import ReplacementModel, attribute
from circuit_tracer.frontend.graph_models import Link, Model
from circuit_tracer.graph import prune_graph
from circuit_tracer.transcoder.activation_functions import JumpReLU
from circuit_tracer.transcoder.single_layer_transcoder import (
    SingleLayerTranscoder,
    load_transcoder_set,
)
from circuit_tracer.utils.create_graph_files import create_graph_files
from transformer_lens import HookedTransformerConfig
from transformer_lens.pretrained.weight_conversions import (
    convert_gemma_weights,
    convert_llama_weights,
)

KNOWN, UNKNOWN = "Michael Jordan plays the sport of", "Michael Bat kin plays the sport of"
WORDS = ["<pad>", "<eos>", "<bos>", *dict.fromkeys(f"{KNOWN} {UNKNOWN} golf tennis".split())]
SITES = ["ln2.hook_normalized", "mlp.hook_in"]


def replacement_model(folder, site=SITES[0]):
    source = transformers.AutoModelForCausalLM.from_pretrained(folder / "model")
    c = source.config
    if c.model_type == "llama":
        convert, particular = convert_llama_weights, {"act_fn": "silu", "model_name": "llama"}
    else:
        convert = convert_gemma_weights
        particular = {
            "act_fn": "gelu_pytorch_tanh",
            "model_name": "gemma-2",
            "use_normalization_before_and_after": True,
            "use_local_attn": True,
            "window_size": c.sliding_window,
            "attn_types": ["local", "global"] * (c.num_hidden_layers // 2),
            "attn_scale": c.query_pre_attn_scalar**0.5,
            "attn_scores_soft_cap": c.attn_logit_softcapping,
            "output_logits_soft_cap": c.final_logit_softcapping,
        }
    config = HookedTransformerConfig(
        n_layers=c.num_hidden_layers,
        d_model=c.hidden_size,
        n_ctx=c.max_position_embeddings,
        d_head=c.head_dim,
        n_heads=c.num_attention_heads,
        n_key_value_heads=c.num_key_value_heads,
        d_mlp=c.intermediate_size,
        d_vocab=c.vocab_size,
        eps=c.rms_norm_eps,
        original_architecture=type(source).__name__,
        tokenizer_name=str(folder / "model"),
        normalization_type="RMS",
        final_rms=True,
        gated_mlp=True,
        positional_embedding_type="rotary",
        rotary_dim=c.head_dim,
        device="cpu",
        **particular,
    )
    files = {n: str(folder / f"transcoders/layer_{n}.safetensors") for n in range(config.n_layers)}
    eager = {"lazy_encoder": False, "lazy_decoder": False}
    transcoders = load_transcoder_set(files, "test", site, "hook_mlp_out", **eager)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    model = ReplacementModel.from_config(config, transcoders, tokenizer=tokenizer)
    weights = convert(source, config)
    # circuit-tracer wraps each MLP and the unembedding in a module of its own.
    own = {
        n.replace(".old_mlp", "").replace(".old_unembed", ""): p
        for n, p in model.named_parameters()
    }
    with torch.no_grad():
        for name, parameter in own.items():
            if not name.startswith("transcoders"):
                parameter.copy_(weights[name])
    return model


def save_small_gemma(folder):
    torch.manual_seed(0)
    config = transformers.Gemma2Config(
        vocab_size=len(WORDS),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=4,
        query_pre_attn_scalar=4,
        max_position_embeddings=64,
        sliding_window=5,
        initializer_range=0.4,
        attn_logit_softcapping=4.0,
        final_logit_softcapping=6.0,
    )
    model = transformers.Gemma2ForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:  # a gain of exactly one would hide a misplaced norm
            weight.data.normal_(std=0.3)
    model.save_pretrained(folder / "model")
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", None, [("<bos>", 2)]
    )
    specials = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **specials).save_pretrained(
        folder / "model"
    )

    save_transcoders(folder, config.num_hidden_layers, 48, SITES[0])


def save_transcoders(folder, layers, count, site, **options):
    (folder / "transcoders").mkdir(exist_ok=True)
    for layer in range(layers):
        gate = JumpReLU(torch.rand(count) + 0.5, 0.1)
        transcoder = SingleLayerTranscoder(16, count, gate, layer, **options)
        for name in ("W_enc", "b_enc", "W_dec", "b_dec", "W_skip"):
            if (weights := getattr(transcoder, name)) is not None:
                weights.data.normal_(std=0.25)
        transcoder.to_safetensors(folder / f"transcoders/layer_{layer}.safetensors")
    described = {
        "model_kind": "transcoder_set",
        "feature_input_hook": site,
        "feature_output_hook": "hook_mlp_out",
    }
    (folder / "transcoders/config.yaml").write_text(yaml.safe_dump(described))


def record(folder):
    save_small_gemma(folder)
    recorded = {}
    for site in SITES:
        model = replacement_model(folder, site)
        known, unknown = (model.get_activations(prompt)[1] for prompt in (KNOWN, UNKNOWN))
        recorded |= {f"{site} known": known, f"{site} unknown": unknown}
        active = [(*where, float(known[tuple(where)])) for where in known.nonzero().tolist()]
        edits = {
            "boost": (UNKNOWN, [(*where, 2 * value) for *where, value in active]),
            "ablate": (KNOWN, [(*where, 0.0) for *where, _ in active[::2]]),
            # Position 0, a feature that is set twice, and the last layer.
            "odd": (KNOWN, [(0, 0, 1, 3.0), (1, 2, 5, 9.0), (1, 2, 5, -2.0), (3, 6, 7, 4.0)]),
        }
        for name, (prompt, rows) in edits.items():
            recorded[f"{site} {name} edits"] = torch.tensor(rows)
            for frozen in (True, False):
                logits, _ = model.feature_intervention(prompt, rows, freeze_attention=frozen)
                recorded[f"{site} {name} {frozen}"] = logits[0]
    safetensors.torch.save_file(
        {k: v.contiguous() for k, v in recorded.items()}, folder / "outputs.safetensors"
    )
    graph = attribute(KNOWN, replacement_model(folder), max_n_logits=1)
    create_graph_files(graph, "graph", str(folder), node_threshold=0.8, edge_threshold=0.8)
    (folder / "graph-metadata.json").unlink()
    saved = json.loads((folder / "graph.json").read_text())
    (folder / "graph.json").write_text(json.dumps(saved))


def save_small_llama(folder, gemma):
    """With the Gemma's tokenizer. Its transcoders have skip connections, after the gain."""
    shutil.copytree(gemma / "model", folder / "model", dirs_exist_ok=True)
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        initializer_range=0.3,
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.normal_(mean=1, std=0.3)
    model.save_pretrained(folder / "model")
    save_transcoders(folder, config.num_hidden_layers, 24, SITES[1], skip_connection=True)


def record_graphs(folder):
    save_small_llama(folder / "llama", folder)
    recorded = {}
    for name, home, site in [("gemma", folder, SITES[0]), ("llama", folder / "llama", SITES[1])]:
        graph = attribute(KNOWN, replacement_model(home, site))
        recorded |= {
            f"{name} features": graph.active_features,
            f"{name} activations": graph.activation_values,
            f"{name} logits": graph.logit_token_ids,
            f"{name} probabilities": graph.logit_probabilities,
            f"{name} weights": graph.adjacency_matrix,
        }
        for thresholds in [(0.8, 0.98), (0.5, 0.7)]:
            nodes, edges, influence = prune_graph(graph, *thresholds)
            recorded[f"{name} nodes {thresholds}"] = nodes
            recorded[f"{name} edges {thresholds}"] = edges & nodes & nodes[:, None]
        recorded[f"{name} influence"] = influence
    np.savez_compressed(folder / "graphs.npz", **{k: v.detach() for k, v in recorded.items()})


def validate(path):
    """Against circuit-tracer's data models, which raise on a fault."""
    graph = Model.model_validate_json(path.read_bytes())
    ids, links = {node.node_id for node in graph.nodes}, [Link(**link) for link in graph.links]
    assert all({link.source, link.target} <= ids for link in links)
    print(f"{len(ids)} nodes and {len(links)} links are valid")


def time_graph(folder):
    """With no limit on the features, as by default."""
    sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
    from peak_memory import measured

    model, asked = replacement_model(folder), json.loads((folder / "asked.json").read_text())
    seconds, peak, graph = measured(
        lambda: attribute(asked["tokens"], model, batch_size=asked["batch"])
    )
    pruning, _, _ = measured(lambda: prune_graph(graph))
    np.save(folder / "theirs.npy", graph.adjacency_matrix.numpy())
    (folder / "answer.json").write_text(json.dumps([seconds, pruning, *peak]))


def time_calls(folder):
    """One call an arm, asked for no more than it must compute."""
    model, arms = replacement_model(folder), json.loads((folder / "arms.json").read_text())
    start, scores = time.perf_counter(), []
    for prompt, answer, rows in arms:
        logits, _ = model.feature_intervention(torch.tensor(prompt), rows, return_activations=False)
        scores.append(float(logits[0, -1].log_softmax(-1)[answer]))
    (folder / "answer.json").write_text(json.dumps([time.perf_counter() - start, scores]))


if __name__ == "__main__":
    commands = {f.__name__: f for f in (record, record_graphs, validate, time_graph)}
    (commands | {"time": time_calls})[sys.argv[1]](Path(sys.argv[2]))
