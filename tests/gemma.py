"""Small stand-ins for what the Gemma studies download, in the formats of the real files."""

import io
import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import safetensors.numpy
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

from causalcheck.engine.study.published import PublishedEffects

import tiny

WIDTH, FEATURES, VOCABULARY = 16, 16384, 4096


def save_model(folder, architecture, depth, texts):
    """A narrow random model, with a tokenizer learnt from the texts."""
    shape = {"hidden_size": WIDTH, "intermediate_size": 16, "head_dim": 8, "num_attention_heads": 2}
    tiny.save_model(
        folder,
        architecture,
        vocab_size=VOCABULARY,
        num_hidden_layers=depth,
        num_key_value_heads=1,
        layer_types=["sliding_attention", "full_attention"] * (depth // 2),
        max_position_embeddings=4096,
        **shape,
    )
    tiny.save_tokenizer(folder, texts, VOCABULARY)
    return folder


def sae_weights(layer, strong):
    """The features in `strong` recur everywhere. The first 48 fire too, but weakly."""
    random = np.random.default_rng(layer)
    b_enc = np.full(FEATURES, -100.0)
    b_enc[:48], b_enc[strong] = 3, 20
    weights = {
        "W_enc": 0.02 * random.normal(size=(WIDTH, FEATURES)),
        "W_dec": 0.05 * random.normal(size=(FEATURES, WIDTH)),
        "b_enc": b_enc,
        "b_dec": random.normal(size=WIDTH),
        "threshold": np.full(FEATURES, 0.5),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


def save_saes(folder, study):
    """In the layout of the release's repository, with the published features planted."""
    release = get_pretrained_saes_directory()[study.dictionaries.sae]
    published = PublishedEffects(study.published.effects)
    recurrent = {(each.layer, each.feature) for each in published if each.role != "non_core"}
    for layer in study.discovery.layers:
        weights = sae_weights(layer, [index for at, index in recurrent if at == layer])
        place = folder / release.saes_map[study.dictionaries.sae_id.format(layer=layer)]
        place.mkdir(parents=True)
        if study.name == "gemma2":
            np.savez(place / "params.npz", **weights)
        else:
            lower = {name.lower(): array for name, array in weights.items()}
            safetensors.numpy.save_file(lower, place / "params.safetensors")
    return folder


def save_xlsum_archive(path, language, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    splits = {"train": [{"text": "Not for testing.", "summary": "No."}], "test": rows, "val": []}
    with tarfile.open(path, "w:bz2") as archive:
        for split, articles in splits.items():
            lines = (json.dumps({"id": "1", "url": "", "title": ""} | row) for row in articles)
            content = "\n".join(lines).encode()
            member = tarfile.TarInfo(f"./{language}_{split}.jsonl")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def save_wikiann_parquet(path, columns_file):
    tags = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]
    blocks = columns_file.read_text(encoding="utf-8").strip("\n").split("\n\n")
    sentences = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    rows = [
        {"tokens": [t for t, _ in s], "ner_tags": [tags.index(t) for _, t in s], "spans": [""]}
        for s in sentences
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
