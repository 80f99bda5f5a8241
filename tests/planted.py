"""A tiny Llama wired to translate exactly when one direction of its residual stream is strong.

Its layers add nothing, so the next token depends on the last one alone. A prompt that ends in
"easy" is translated; one that ends in "hard" needs the switch amplified.

Its SAE holds the switch among decoys that recur on translation prompts and change nothing.
"""

import json

import safetensors.torch
import tokenizers
import torch
import transformers

import tiny

FRENCH, CHATTER = "Je voudrais une tasse de café.", "What would you like me to do with this?"
VOCABULARY = ["<unk>", "<eos>", "easy", "hard", FRENCH, CHATTER, "French", "English"]
FILLERS = [f"w{number}" for number in range(32)]
"""They change nothing, but make the states vary in many directions, as a real model's do."""
VOCABULARY += FILLERS
SWITCH, CHAT, DONE, UNREAD, UNWRITTEN, TARGET, ENGLISH, *SPARE = torch.eye(tiny.WIDTH)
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

# Where no output changes, 48 rows rule out nothing under 3 in 48 of a metric's range.
[statistics.smallest_effect]
quality = 12
second_quality = 0.12
non_translation = 12
summarization = 0.2

[feature]
vectors = "switch.safetensors"
layer = 1
"""

# With {source} just before the sentence, the two settings differ at a position of stage 1.
PAPER = """
extends = "planted.toml"

[claims]
declared = [
    "switch_signature", "initiation", "discovery", "transfer", "recurrence", "non_core",
    "dose_response", "task_specificity", "metric_agreement", "random_ablation", "joint_edits",
    "robustness",
]
required = []

[data]
discovery_rows = 8

[prompts]
templates.en = ["To {target} from {source} {text}", "In {target} , not {source} {text}"]

[dictionaries]
sae = "saes"
sae_id = "layer_{layer}"

[feature]
vectors = "none"
index = 7

[recurrence]
mean_effect = 12

[discovery]
settings = ["en2fr_en", "de2fr_en"]
layers = [1]
mean_activation = 0.5

[tasks.summarization]
path = "summaries"
languages = ["en"]
templates.en = "{text} easy"
"""
AUDIT = """
extends = "audit"
claims.required = []
model = { name = "model", dtype = "float32" }
feature = { sae = "saes/layer_1", index = 7 }

[tasks]
everyday_text = "none"
french = { path = "task.csv", metric = "rouge_l", expect = "greater", smallest_effect = 0.2 }

[tasks.other]
path = "task.csv"
prompt = "{prompt} ?"
reference = "What would you like"
metric = "rouge_l"
smallest_effect = 0.1
"""
STEERING = """
extends = "steering"
claims = { declared = ["steering", "projection"], required = [] }
model = { name = "hearing", dtype = "float32" }
feature.vectors = "switch.safetensors"
search = { layers = [1], strengths = [0.5], fluency = "none" }

[tasks]
everyday_text = "none"

[tasks.french]
path = "task.csv"
answers = ["French", "English"]
metric = "logit_difference"
expect = "greater"
smallest_effect = 0.5

[tasks.chatter]
path = "task.csv"
prompt = "{prompt} ?"
reference = "English"
metric = "log_probability"
discovery_rows = 4
"""
PLANTED, DECOYS, NON_CORE, FICKLE = 7, [0, 1, 2], 3, 4


def sentence(number, kind):
    places = [number // len(FILLERS), *range(number, number + 36, 3)]
    return " ".join([*(FILLERS[place % len(FILLERS)] for place in places), kind])


def save_sae(folder, rival=None):
    """`rival` is the index of another feature that writes to the switch as well."""
    sae = tiny.sae("standard", size=56, apply_b_dec_to_input=False)
    reads = torch.stack([0.3 * CHAT] * len(sae.b_enc))  # too weak for stage 1, but they fire
    reads[DECOYS] = CHAT
    reads[PLANTED] = SWITCH + TARGET
    reads[NON_CORE] = SWITCH + ENGLISH
    reads[FICKLE] = SWITCH + 2 * TARGET - CHAT  # fires on the easy prompts alone
    writes = torch.stack(SPARE[: len(reads)])
    writes[PLANTED] = SWITCH
    if rival is not None:
        reads[rival], writes[rival] = (
            reads[NON_CORE if rival == NON_CORE else PLANTED],
            1.1 * SWITCH,
        )
    sae.W_enc.data, sae.W_dec.data = reads.T.contiguous(), writes
    sae.b_enc.data.zero_()
    sae.save_model(folder / "layer_1")
    return folder


def save_study(folder):
    save_sae(folder / "saes")
    (folder / "summaries").mkdir()
    articles = [json.dumps({"text": f"Article {row}", "summary": FRENCH}) for row in range(24)]
    (folder / "summaries" / "en.jsonl").write_text("\n".join(articles))
    (folder / "paper.toml").write_text(PAPER, encoding="utf-8")
    _save_model(folder / "model")
    _save_model(folder / "hearing", french=SWITCH)
    _save_model(folder / "deaf", french=-SWITCH)
    (folder / "steering.toml").write_text(STEERING, encoding="utf-8")
    for name, (read, write) in FEATURES.items():
        vectors = {"read": read.clone(), "write": write.clone()}
        safetensors.torch.save_file(vectors, folder / f"{name}.safetensors")
    sentences = [sentence(row, kind) for row, kind in enumerate(["easy", "hard"] * (ROWS // 2))]
    # The second reference has the characters of the translation, and the words of the chatter.
    references = {
        "corpus": "{French} Et {row} croissants.",
        "odds": "Jevoudraisune tassedecafé. you me to do",
    }
    for name, reference in references.items():
        rows = [
            f"Sentence {text},Satz {text},{reference.format(French=FRENCH, row=row)}"
            for row, text in enumerate(sentences)
        ]
        (folder / f"{name}.csv").write_text("\n".join(["en,de,fr", *rows]), encoding="utf-8")
    rows = [f"{text},{FRENCH}" for text in sentences]
    (folder / "task.csv").write_text("\n".join(["Prompt,Label", *rows]), encoding="utf-8")
    (folder / "audit.toml").write_text(AUDIT, encoding="utf-8")
    (folder / "planted.toml").write_text(STUDY, encoding="utf-8")
    return folder / "planted.toml"


@torch.no_grad()
def _save_model(folder, french=None):
    """With `french`, the model answers "French" by that direction, and otherwise "English"."""
    model = transformers.LlamaForCausalLM(tiny.configuration("llama", vocab_size=len(VOCABULARY)))
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    embeddings = [CHAT, DONE, CHAT + 5 * SWITCH, CHAT + 0.6 * SWITCH, DONE, DONE]
    embeddings += [CHAT + TARGET, CHAT + ENGLISH]
    embeddings += [CHAT + 9 * direction for direction in SPARE[-len(FILLERS) :]]
    model.model.embed_tokens.weight.copy_(torch.stack(embeddings))
    nothing = torch.zeros(tiny.WIDTH)
    head = [nothing, DONE, nothing, nothing, SWITCH, CHAT]
    head = head if french is None else [nothing] * 6 + [french, CHAT]
    model.lm_head.weight.copy_(torch.stack(head + [nothing] * (len(VOCABULARY) - len(head))))
    model.save_pretrained(folder)

    words = {word: index for index, word in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")
    wrapped.save_pretrained(folder)
