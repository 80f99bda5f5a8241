"""A tiny Llama wired to translate exactly when one direction of its residual stream is strong.

Its layers add nothing, so the next token depends on the last one alone. A prompt that ends in
"easy" is translated; one that ends in "hard" needs the switch amplified.
"""

import safetensors.torch
import tokenizers
import torch
import transformers

import tiny

FRENCH, CHATTER = "Je voudrais une tasse de café.", "What would you like me to do with this?"
VOCABULARY = ["<unk>", "<eos>", "easy", "hard", FRENCH, CHATTER]
SWITCH, CHAT, DONE, UNREAD, UNWRITTEN = torch.eye(tiny.WIDTH)[:5]
FEATURES = {
    "switch": (SWITCH, SWITCH),
    "reversed": (SWITCH, -SWITCH),
    "inert": (SWITCH, UNREAD),
    "silent": (UNWRITTEN, SWITCH),
}
ROWS = 48

STUDY = """
settings = ["en2fr_en", "de2fr_en"]

[claims]
declared = ["switch_signature", "initiation"]

[model]
name = "model"
dtype = "float32"

[data]
path = "corpus.csv"

[prompts]
templates.en = ["{source} to {target}: {text}"]
names.en = { en = "English", de = "German", fr = "French" }

[decoding]
max_new_tokens = 4

[feature]
vectors = "switch.safetensors"
layer = 1
"""


def save_study(folder):
    _save_model(folder / "model")
    for name, (read, write) in FEATURES.items():
        vectors = {"read": read.clone(), "write": write.clone()}
        safetensors.torch.save_file(vectors, folder / f"{name}.safetensors")
    rows = [
        f"Sentence {row} is {kind},Satz {row} ist {kind},Je voudrais {row} tasses de café."
        for row, kind in enumerate(["easy", "hard"] * (ROWS // 2))
    ]
    (folder / "corpus.csv").write_text("\n".join(["en,de,fr", *rows]), encoding="utf-8")
    (folder / "planted.toml").write_text(STUDY, encoding="utf-8")
    return folder / "planted.toml"


@torch.no_grad()
def _save_model(folder):
    model = transformers.LlamaForCausalLM(tiny.configuration("llama", vocab_size=len(VOCABULARY)))
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    embeddings = [CHAT, DONE, CHAT + 1.4 * SWITCH, CHAT + 0.7 * SWITCH, DONE, DONE]
    model.model.embed_tokens.weight.copy_(torch.stack(embeddings))
    nothing = torch.zeros(tiny.WIDTH)
    model.lm_head.weight.copy_(torch.stack([nothing, DONE, nothing, nothing, SWITCH, CHAT]))
    model.save_pretrained(folder)

    words = {word: index for index, word in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")
    wrapped.save_pretrained(folder)
