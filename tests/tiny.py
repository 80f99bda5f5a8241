"""Small random models and SAEs of the real classes, saved in the real formats."""

import tokenizers
import torch
import transformers

from causalcheck.engine import Direction

ARCHITECTURES = ["llama", "gemma2", "gemma3_text", "gemma3", "qwen3"]
FAMILIES = [
    *ARCHITECTURES,
    *(
        "gpt2",
        "gpt_neox",
        "gpt_neox_sequential",
        "mistral",
        "olmo2",
        "phi3",
        "phi3_longrope",
        "qwen2",
    ),
]
WIDTH, DEPTH, CONTEXT = 64, 4, 512
BOS, END, OTHER_END = 0, 1, 2
CHAT_TEMPLATE = "{{ bos_token }}user: {{ messages[0]['content'] }}<eot>model: "


def save_tokenizer(folder, texts=(), size=0):
    """One token a byte or, given texts, `size` tokens learnt from them. BOS goes in front."""
    specials = ["<bos>", "<eos>", "<eot>"]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(specials + alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    if texts:
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", BOS)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        extra_special_tokens=["<eot>"],
        chat_template=CHAT_TEMPLATE,
    )
    wrapped.save_pretrained(folder)
    return wrapped


def configuration(architecture, **overrides):
    shape = {
        "vocab_size": 259,
        "hidden_size": WIDTH,
        "intermediate_size": 128,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.15,
        "tie_word_embeddings": False,
        "bos_token_id": BOS,
        "eos_token_id": END,
        "pad_token_id": END,
    }
    windowed = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"] * 2}
    factors = {"short_factor": [1.0, 1.5, 2.0, 3.0], "long_factor": [9.0] * 4}
    particular = {
        "llama": {},
        "gpt2": {"n_inner": 128, "scale_attn_by_inverse_layer_idx": True},
        "gpt_neox": {},
        "gpt_neox_sequential": {"use_parallel_residual": False},
        "mistral": {"sliding_window": 12},
        "olmo2": {},
        "phi3": {"sliding_window": 12},
        "phi3_longrope": {
            "original_max_position_embeddings": CONTEXT // 4,
            "rope_parameters": {"rope_type": "longrope", "partial_rotary_factor": 0.5} | factors,
        },
        "qwen2": windowed | {"use_sliding_window": True},
        "qwen3": windowed | {"use_sliding_window": True},
        "gemma2": windowed
        | {
            "query_pre_attn_scalar": 8,
            "attn_logit_softcapping": 4.0,
            "final_logit_softcapping": 3.0,
        },
        "gemma3_text": windowed | {"query_pre_attn_scalar": 8},
    }
    if architecture != "gemma3":
        settings = shape | particular[architecture] | overrides
        if architecture.startswith("gpt"):
            del settings["num_key_value_heads"], settings["head_dim"]
        model_type = architecture.removesuffix("_sequential").removesuffix("_longrope")
        return transformers.AutoConfig.for_model(model_type, **settings)
    rope = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    return transformers.Gemma3Config(
        text_config=configuration("gemma3_text", rope_parameters=rope, **overrides),
        vision_config=vision | {"num_attention_heads": 1, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
        initializer_range=0.15,
    )


def save_model(folder, architecture, seed=0, change=None, **overrides):
    """`change` may alter the model before it is saved."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(configuration(architecture, **overrides))
    model.generation_config.eos_token_id = [END, OTHER_END]
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # A gain of exactly one would hide a misplaced norm, and a bias of zero a lost one.
            if "norm" in name or "ln_" in name or (name.endswith("bias") and "vision" not in name):
                weight += 0.2 * torch.randn_like(weight)
        if change:
            change(model)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_classifier(folder, architecture="roberta", labels=("bad", "fair", "Good"), **overrides):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        architecture,
        **{
            "vocab_size": 259,
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "max_position_embeddings": 40,
            "initializer_range": 0.4,
            "bos_token_id": BOS,
            "eos_token_id": END,
            "id2label": dict(enumerate(labels)),
            **overrides,
        },
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def direction(layer, seed=0, width=WIDTH, strength=1.0, bias=0.0):
    """Active on about half of all tokens."""
    generator = torch.Generator().manual_seed(seed)
    read, write = torch.randn(2, width, generator=generator) / width**0.5
    return Direction(layer, read, write * strength, bias)


def sae(architecture, site="blocks.1.hook_resid_post", width=WIDTH, size=32, seed=0, **settings):
    import sae_lens

    torch.manual_seed(seed)
    config = {"architecture": architecture, "d_in": width, "d_sae": size, **settings}
    made = sae_lens.SAE.from_dict(config | {"metadata": {"hook_name": site}})
    with torch.no_grad():
        for weight in made.parameters():
            weight.copy_(0.3 * torch.randn_like(weight))
        if architecture == "jumprelu":
            made.threshold.uniform_(0.2, 1.5)
    return made
