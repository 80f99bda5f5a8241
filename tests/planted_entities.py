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
IDLE, SHARED = 8 * len(UNREAD), 24
ENGLISH = "{entity} lives in", "{name}", "Nobody"

STUDY = """
claims.declared = [
    "entity_separation", "entity_sufficiency", "entity_calibration", "entity_position",
    "cross_lingual_leakage", "entity_ablation", "entity_shared", "entity_attribution",
    "entity_source", "entity_inhibition", "entity_graph",
]
claims.required = []
model = { name = "model", dtype = "float32" }
transcoders.source = "leaky"
entities = { pairs = "pairs.csv", languages = ["en", "fr"], discovery_pairs = 8, prefix = "<eos> " }
"""


def save_study(folder):
    _save_model(folder / "model")
    nothing = UNREAD[0].repeat(PAIRS, 1) / 100
    _save_transcoders(folder / "circuit", FACTS)
    _save_transcoders(folder / "leaky", FACTS + FOREIGN)
    _save_transcoders(folder / "contrary", FACTS.roll(-1, 0))
    _save_transcoders(folder / "inert", nothing)
    _save_transcoders(folder / "sharing", nothing, shared=nothing[:SHARED])
    _save_transcoders(folder / "guarding", nothing, shared=-FOREIGN.repeat(SHARED, 1) / 4)
    _save_graph_transcoders(folder)
    # So long a name that, by index, its features fall off the end of its twin's prompt.
    french = "{entity} vit à", "Le bon vieux {name}", "Personne"
    save_pairs(folder / "pairs.csv", en=ENGLISH, fr=french)
    (folder / "entities.toml").write_text(STUDY, encoding="utf-8")
    return folder / "entities.toml"


def save_pairs(path, moved=0, **languages):
    """For each language a prompt, a known name and its twin. `moved` makes every answer wrong."""
    rows = ["id,language,prompt,known,unknown,answer"]
    for number, name in enumerate(ENTITIES):
        for code, (prompt, *names) in languages.items():
            names = (each.format(name=name, number=number) for each in names)
            rows.append(",".join([str(number), code, prompt, *names, CITIES[(number + moved) % 4]]))
    path.write_text("\n".join(rows), encoding="utf-8")
    return path


def _save_transcoders(folder, writes, shared=None):
    """A feature for each entity, and many more that fire everywhere and do nothing.

    With `shared`, others fire on every entity and write that, and layer 1 has idle features too.
    """
    idle = ALWAYS.repeat(IDLE, 1) / 100, UNREAD.repeat(8, 1)
    layers = [[(ENTITY, writes), idle]]
    if shared is not None:
        layers = [[*layers[0], (ENTITY.sum(0).repeat(len(shared), 1), shared)], [idle]]
    _save_layers(folder, layers)


def _save_graph_transcoders(folder):
    """Sets in which the entity's feature is quieter than the idle ones, so activations mislead.

    In `inhibiting` it also holds down features of layer 1, and drives one hard. In `unfaithful`,
    layer 1's turn the city around, which the real MLP does not do.
    """
    loud = ALWAYS.repeat(len(UNREAD), 1) * torch.linspace(0.2, 1, len(UNREAD))[:, None], UNREAD
    _save_layers(folder / "faithful", [[(ENTITY, FACTS), loud]])
    held_down = (ALWAYS - UNREAD[0]).repeat(SHARED, 1), UNREAD[1].repeat(SHARED, 1)
    above = [held_down, (40 * UNREAD[:1] + ALWAYS, UNREAD[1:2])]
    _save_layers(folder / "inhibiting", [[(ENTITY, FACTS + UNREAD[0])], above])
    turning = CITY.repeat(12, 1), -CITY.repeat(12, 1) / 4
    busy = ALWAYS[None] / 2, (ALWAYS + CITY.sum(0) / 10)[None]  # raises the top two logits alike
    _save_layers(folder / "unfaithful", [[(ENTITY, FACTS), loud], [turning, busy]])


def _save_layers(folder, layers):
    """Each layer is a list of what some features read and what they write."""
    folder.mkdir()
    for layer, features in enumerate(layers):
        reads, writes = map(torch.cat, zip(*features, strict=True))
        biases = {"b_enc": torch.zeros(len(reads)), "b_dec": torch.zeros(tiny.WIDTH)}
        weights = {"W_enc": reads, "W_dec": writes, **biases}
        safetensors.torch.save_file(weights, folder / f"layer_{layer}.safetensors")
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
