"""A tiny Llama that knows where its entities live, with transcoders that do or do not hold that.

Layer 0's MLP turns an entity's token into its city, and layer 1 attends evenly and copies it.
"""

import safetensors.torch
import tokenizers
import torch
import transformers

import tiny

PAIRS, CITIES, FOREIGN_WORDS = 32, ["Paris", "Rome", "London", "Madrid"], ["gegen", "против"]
ENTITIES = [f"E{number}" for number in range(PAIRS)]
VOCABULARY = ["<unk>", "<eos>", "the", *CITIES, *FOREIGN_WORDS, *ENTITIES]
AXES = torch.eye(tiny.WIDTH)
CITY, FOREIGN, ALWAYS, ENTITY, UNREAD = AXES[:4], AXES[4], AXES[5], AXES[6 : 6 + PAIRS], AXES[40:]
FACTS = CITY.repeat(PAIRS // 4, 1)

STUDY = """
claims.declared = [
    "entity_separation", "entity_sufficiency", "entity_calibration", "entity_position",
    "cross_lingual_leakage", "entity_ablation", "entity_shared", "entity_attribution",
]
claims.required = []
model = { name = "model", dtype = "float32" }
transcoders.source = "leaky"
entities = { pairs = "pairs.csv", languages = ["en", "fr"], discovery_pairs = 8, prefix = "<eos> " }
"""


def save_study(folder):
    _save_model(folder / "model")
    _save_transcoder(folder / "circuit", FACTS)
    _save_transcoder(folder / "leaky", FACTS + FOREIGN)
    _save_transcoder(folder / "inert", UNREAD[0].repeat(PAIRS, 1) / 100)
    rows = ["id,language,prompt,known,unknown,answer"]
    for number, entity in enumerate(ENTITIES):
        rows.append(f"{number},en,{{entity}} lives in,{entity},Nobody,{CITIES[number % 4]}")
        # So long a name that, by index, its features fall off the end of its twin's prompt.
        rows.append(
            f"{number},fr,{{entity}} vit à,Le bon vieux {entity},Personne,{CITIES[number % 4]}"
        )
    (folder / "pairs.csv").write_text("\n".join(rows), encoding="utf-8")
    (folder / "entities.toml").write_text(STUDY, encoding="utf-8")
    return folder / "entities.toml"


def _save_transcoder(folder, writes):
    """A feature for each entity, and many more that fire everywhere and do nothing."""
    folder.mkdir()
    idle = 8 * len(UNREAD)
    weights = {
        "W_enc": torch.cat([ENTITY, ALWAYS.repeat(idle, 1) / 100]),
        "W_dec": torch.cat([writes, UNREAD.repeat(8, 1)]),
        "b_enc": torch.zeros(PAIRS + idle),
        "b_dec": torch.zeros(tiny.WIDTH),
    }
    safetensors.torch.save_file(weights, folder / "layer_0.safetensors")
    hooks = "feature_input_hook: mlp.hook_in\nfeature_output_hook: hook_mlp_out"
    (folder / "config.yaml").write_text(f"model_kind: transcoder_set\n{hooks}")


@torch.no_grad()
def _save_model(folder):
    config = tiny.configuration("llama", vocab_size=len(VOCABULARY), num_hidden_layers=2)
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight += 8 * ALWAYS  # which keeps the norms' scale near one
    model.model.embed_tokens.weight[-PAIRS:] += ENTITY
    mlp, attention = model.model.layers[0].mlp, model.model.layers[1].self_attn
    mlp.gate_proj.weight[:PAIRS], mlp.up_proj.weight[:PAIRS] = 10 * ENTITY, ENTITY / 10
    mlp.down_proj.weight[:, :PAIRS] = FACTS.T
    attention.v_proj.weight[:5], attention.o_proj.weight[:, :5] = AXES[:5], 4 * AXES[:5].T
    head = model.lm_head.weight
    head -= 1.5 * ALWAYS
    head[2], head[3:7] = ALWAYS / 2, 6 * CITY
    head[7:9] += 11 * FOREIGN
    model.save_pretrained(folder)

    words = {word: index for index, word in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")
    wrapped.save_pretrained(folder)
