"""The files that researchers have, as they come."""

import gzip
import json
import math
import zipfile
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import openpyxl
import pytest
import torch

from causalcheck.engine import CausalcheckError, Lab, load_study, read_direction, read_parallel
from causalcheck.engine.data.table import read_columns, read_prompts
from causalcheck.engine.model.checkpoint import find_checkpoint
from causalcheck.engine.run.plan import Sample

import planted
import tiny

ENGLISH, FRENCH = ["The cat & I.", "NA", "007"], ["Le chat et moi.", "1.10", "Ça va"]
OBJECTS = [{"en": en, "fr": fr} for en, fr in zip(ENGLISH, FRENCH, strict=True)]
CSV = "\n".join(["en;fr", *(f"{row['en']} ; {row['fr']}" for row in OBJECTS)])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    """As Windows would, and compressed if the name says so."""
    data = ("\ufeff" + text.replace("\n", "\r\n") + "\r\n").encode()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return Path(name)


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return Path("book.xlsx")


@pytest.mark.parametrize(
    "make",
    [
        lambda: save("c.json", json.dumps(OBJECTS, indent=4)),
        lambda: save("c.json.gz", json.dumps(OBJECTS)),
        lambda: save("c.json", "\n".join(map(json.dumps, OBJECTS))),
        lambda: save("c.ndjson", "\n".join(map(json.dumps, OBJECTS))),
        lambda: save("C.CSV.gz", CSV),
        lambda: save_workbook(
            notes=[["Nothing here"]],
            data=[
                ["My corpus"],
                [],
                [None, " EN", "French"],
                [None, *OBJECTS[0].values(), "check"],
                [],
                *([None, *row.values()] for row in OBJECTS[1:]),
            ],
        ),
    ],
)
def test_a_table_in_any_container(make):
    corpus = read_parallel(make())
    assert (corpus.texts("en"), corpus.texts("fr")) == (ENGLISH, FRENCH)


def test_a_workbooks_numbers_errors_and_rival_sheets():
    rows = [["text", "label"], ["a", 7], ["b", 0.5], ["c", "#DIV/0!"]]
    table = read_columns(save_workbook(data=rows), [["text"], ["label"]])
    assert table.columns["label"] == ["7", "0.5", ""]
    with pytest.raises(CausalcheckError, match=r"book\.xlsx, row 4 has no 'label' text"):
        table.column("label")
    with pytest.raises(CausalcheckError, match="on several sheets: train, test"):
        read_prompts(save_workbook(train=rows, test=rows))


def sgml(lines):
    first, second, third = (line.replace("&", "&amp;") for line in lines)
    return (
        f'<srcset>\n<doc sysid="ref" docid="a">\n<p>\n<seg id="1">{first}</seg>\n'
        f'<seg id="2">{second}</seg>\n</p>\n</doc>\n'
        f'<doc docid="b">\n<seg id="1">{third}</seg>\n</doc>\n</srcset>'
    )


IDS = "a\na\nb"


@pytest.mark.parametrize(
    ("english", "french", "others"),
    [
        ("val.en.gz", "val.fr.gz", {}),
        ("devtest/eng_Latn.devtest", "devtest/fra_Latn.devtest", {}),
        ("dev/eng.dev", "dev/fra.dev", {"metadata_dev.tsv": "URL\ttopic\na\tx\na\ty\nb\tz"}),
        ("devtest.eng_Latn", "devtest.fra_Latn", {}),
        (
            "NTREX-128/newstest2019-src.eng.txt",
            "NTREX-128/newstest2019-ref.fra.txt",
            {"DOCUMENT_IDS.tsv": IDS},
        ),
        ("newstest2014-fren-ref.en", "newstest2014-fren-src.fr", {"newstest2014-fren.docids": IDS}),
        ("newstest2021.fr-en.ref.A.en", "newstest2021.fr-en.src.fr", {"doc_ids.txt": IDS}),
        ("wmt14.fr-en.ref", "wmt14.fr-en.src", {"wmt14.fr-en.docid": IDS}),
        ("newstest2014-fren-ref.en.sgm", "newstest2014-fren-src.fr.sgm", {}),
    ],
)
def test_public_test_sets_under_their_own_names(english, french, others):
    is_sgml = english.endswith(".sgm")
    for name, lines in ((english, ENGLISH), (french, FRENCH)):
        file = save(name, sgml(lines) if is_sgml else "\n".join(lines))
    for name, text in others.items():
        save(name, text)
    for path in (file.parent, file):
        corpus = read_parallel(path)
        assert (corpus.texts("en"), corpus.texts("fr")) == (ENGLISH, FRENCH)
        assert corpus.documents == (IDS.split() if others or is_sgml else corpus.ids)


def test_a_language_whose_file_is_named_differently_is_not_left_out_in_silence():
    for name in ("news.en", "news.fr"):
        save(name, "1\n2\n3")
    save("notes.it", "Other lines.")
    torch.save(torch.ones(3), "vector.pt")
    assert list(read_parallel(".").columns) == ["en", "fr"]
    save("nachrichten.de", "1\n2\n3")
    with pytest.raises(CausalcheckError, match=r"nachrichten\.de is named unlike news\.en"):
        read_parallel(".")
    assert list(read_parallel("news.en").columns) == ["en", "fr"]


@pytest.mark.parametrize(
    ("name", "text", "prompts"),
    [
        ("t.txt", "text\tlabel\nGood\tyes\nBad\tno", ["Good", "Bad"]),
        ("t.txt", "Prompt\nGood\ntext", ["Good", "text"]),
        ("t.txt", "text;label\nGood;yes\nBad;no", ["Good", "Bad"]),
        ("t.txt", "Good\ntext\nA\ttab", ["Good", "text", "A\ttab"]),
        ("t.csv", 'text\nA 5" nail\n"Two\nlines"\n"A, b"', ['A 5" nail', "Two\nlines", "A, b"]),
        ("t.csv", 'text\n"Go," he said\nYes, please', ['"Go," he said', "Yes, please"]),
        ("t.csv", "text\nGood\ntext", ["Good", "text"]),
    ],
)
def test_prompts_as_spreadsheets_save_them(name, text, prompts):
    assert read_prompts(save(name, text)) == prompts


def test_a_repeated_header_is_named():
    with pytest.warns(UserWarning, match="line 3 repeats the header"):
        assert len(read_parallel(save("c.csv", "en,fr\na,b\nen,fr\nc,d"))) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", b"Good\tyes\nBad\tno", "seems to be a table"),
        ("t.txt", "Good\nBad".encode("utf-16-le"), "NUL bytes"),
        ("t.csv", b'text\n"Two\nlines"\n"Open\nThe end', "line 4 cannot be read"),
        ("t.csv", b"text,id\n" + b"x" * 140_000 + b",1", "a cell has over 131,072 characters"),
        ("t.csv.gz", gzip.compress(b"text\nGood")[:-9], "Cannot unpack"),
        ("t.xlsx", b"text\nGood", "as a workbook"),
        ("t.json", b'{\n"text": "Good"\n}', "Give an array of objects"),
        ("t.json", b'["Good"]', "item 1 is not a JSON object"),
        ("t.json", b'[{"text": ["Good", "Bad"]}]', "has a list as 'text'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(CausalcheckError, match=message):
        read_prompts(Path(name))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "v.pt", "v.npz"])
def test_the_limit_of_size_counts_after_unpacking(name, monkeypatch):
    monkeypatch.setattr("causalcheck.engine.files.MOST_BYTES", 10_000)
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", b" " * 10_001)
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(b" " * 10_001))
    with pytest.raises(CausalcheckError, match="too large once unpacked"):
        read_direction(name, 0) if name.startswith("v") else read_prompts(Path(name))


LAYERS = torch.eye(5) * 3
"""The embedding, and then four layers."""


def save_gguf(path):
    writer = gguf.GGUFWriter(path, "controlvector")
    for layer in (1, 2, 3):
        writer.add_tensor(f"direction.{layer}", LAYERS[layer + 1].numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("v.pt", lambda path: torch.save(LAYERS[3].bfloat16(), path)),
        ("v.pt", lambda path: torch.save({n: LAYERS[n + 1] for n in range(4)}, path)),
        ("v.pt", lambda path: torch.save({"layer_2": LAYERS[3], "layer_3": LAYERS[4]}, path)),
        ("v.pt", lambda path: torch.save({-2: LAYERS[3], -1: LAYERS[4]}, path)),
        ("v.pt", lambda path: torch.save(LAYERS[:, None], path)),
        ("v.gguf", save_gguf),
        ("v.npy", lambda path: np.save(path, LAYERS.numpy())),
        ("v.npy", lambda path: np.save(path, LAYERS[1:].numpy())),
    ],
)
def test_the_vector_of_a_layer(name, write):
    write(name)
    assert read_direction(name, 2, depth=4).write.tolist() == [0, 0, 0, 1, 0]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("saved", "depth", "message"),
    [
        (LAYERS, None, "depth is not given"),
        (LAYERS, 3, r"shape \[5, 5\], and the model has 3 layers"),
        ({12: LAYERS[0]}, 4, "no vector for layer 2. Choose from: 12"),
        (torch.zeros(5), 4, "is all zeros"),
        (Trap(), 4, "could run code"),
    ],
)
def test_a_vector_that_cannot_be_used_is_named(saved, depth, message):
    torch.save(saved, "v.pt")
    with pytest.raises(CausalcheckError, match=message):
        read_direction("v.pt", 2, depth)
    assert not Path("ran").exists()


@pytest.fixture
def lab_of(folder_of):
    np.save("v.npy", np.eye(tiny.WIDTH)[: tiny.DEPTH + 1])
    keys = [f"model.name={folder_of('llama')}", "model.dtype=float32"]
    keys += ["feature={vectors='v.npy', layer=1}", "tasks.t={path='t.json', expect='greater'}"]

    def lab_of(rows, *more):
        save("t.json", json.dumps(rows))
        return Lab(load_study("audit", [*keys, *more]), "store")

    return lab_of


def test_a_study_knows_its_models_depth(lab_of):
    assert int(lab_of([]).feature.write.argmax()) == 2


def test_the_probability_of_a_list_is_that_of_any_of_its_answers(lab_of, oracle):
    lab = lab_of([{"prompt": "Say", "answer": ["a", "b", "a", "ab"]}])
    [[score, _]] = lab.measurer.series(Sample("t"), None, "quality").statistics
    expected = sum(math.exp(oracle.score("Say", f" {text}", None).sum()) for text in "ab")
    assert score == pytest.approx(100 * expected, rel=1e-3)


def test_an_output_is_scored_against_the_best_answer_of_a_list(run, planted_study):
    answers = ["Non.", planted.FRENCH, "Du café."]
    rows = [{"prompt": planted.sentence(n, "easy"), "answers": answers} for n in range(30)]
    keys = {"study": planted_study.with_name("audit.toml"), "tasks__french__path": "t.json"}
    save("t.json", json.dumps(rows))
    result = run("-k", "test_signature", **keys)
    assert [effect["baseline"] for effect in result.report["claims"][0]["effects"]] == [1, 1]
    assert result.verified()


def test_messages_are_a_prompt(model):
    messages = [{"role": "user", "content": "Hello"}]
    assert model.generate([messages], max_new_tokens=4) == model.generate(
        ["Hello"], max_new_tokens=4, chat=True
    )
    with pytest.raises(CausalcheckError, match="each a text or a list of messages"):
        model.generate(messages)


def test_a_probability_task_needs_no_room_to_generate(run, folder_of):
    rows = [{"prompt": f"{'x' * (tiny.CONTEXT - 20)} {n}", "answer": "yes"} for n in range(3)]
    save("t.json", json.dumps(rows))
    np.save("v.npy", np.ones(tiny.WIDTH))
    keys = {
        "study": "audit",
        "model__name": folder_of("llama"),
        "feature": "{vectors='v.npy', layer=1}",
    }
    keys["tasks__t"] = "{path='t.json', expect='greater'}"
    assert "results to run)" in run("-k", "test_signature", "--claims-plan", **keys).output
    assert run("-k", "test_signature", **keys).verdicts == ["inconclusive"]


@pytest.mark.parametrize("download", [False, True])
def test_a_cached_model_needs_no_file_that_transformers_left_out(folder_of, download):
    config = folder_of("llama") / "config.json"
    with (
        mock.patch("huggingface_hub.try_to_load_from_cache", return_value=str(config)),
        mock.patch("huggingface_hub.snapshot_download", side_effect=OSError("1 file is missing")),
    ):
        assert find_checkpoint("someone/model", download=download) == config.parent
