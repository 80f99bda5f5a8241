"""Everything is checked before the first download, and circuit-tracer's references are read."""

import io
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import yaml

from causalcheck.engine import CausalcheckError, Transcoders
from causalcheck.engine.features.transcoder_source import TranscoderSource
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.run.preflight import fetch_all

from hub import serving

STORED = Path(__file__).parent / "stored/circuit-tracer/transcoders"
CONFIG = yaml.safe_load((STORED / "config.yaml").read_text())


@pytest.fixture
def hub(tmp_path, folder_of):
    with serving(tmp_path / "cache") as served:
        served.add("lab/model", folder_of("llama"))
        served.repositories["lab/data"] = {"rows.csv": b"x" * 1000}
        yield served


def data(repository="lab/data", file="rows.csv"):
    return HubFiles("data set", repository, (file,), "data.path", "dataset")


def refusal(*needed):
    with pytest.raises(CausalcheckError) as caught:
        fetch_all(needed, show_progress=False)
    return str(caught.value)


def free_bytes(count):
    return mock.patch("shutil.disk_usage", return_value=mock.Mock(free=count))


@pytest.mark.filterwarnings("ignore:Not enough free disk space")
def test_every_problem_is_in_one_message_and_no_weights_are_downloaded(hub):
    hub.repositories |= {"lab/a": {"rows.csv": b"a"}, "lab/b": {"rows.csv": b"b"}}
    hub.gated = {"lab/a", "lab/b"}
    wrong = data("lab/a"), data("lab/b"), data("lab/typo"), data(file="deep/absent.csv")
    with free_bytes(10):
        count, gates, name, file, room = refusal(ModelDownload("lab/model"), *wrong).split("\n")
    assert count == "4 things stop the run, and nothing was downloaded."
    pages = "https://huggingface.co/datasets/lab/a and https://huggingface.co/datasets/lab/b"
    assert f"are gated. Accept their licences at {pages}, then run `hf auth login`" in gates
    assert "'lab/typo' could not be downloaded: no folder and no repository" in name
    assert "the repository has no deep/absent.csv" in file
    assert room.startswith("The downloads need ")
    assert hub.fetched == ["config.json"]


def test_the_room_that_is_asked_for_is_what_is_then_downloaded(hub):
    needed = ModelDownload("lab/model"), data()
    hub.repositories["lab/model"] |= {"pytorch_model.bin": b"x" * 99, "onnx/model.json": b"{}"}
    left = sum(each.ask().bytes for each in needed)
    hub.fetched.clear()
    with free_bytes(left - 1):
        assert "Free some space" in refusal(*needed)
    assert hub.fetched == []
    with free_bytes(left):
        fetch_all(needed, show_progress=False)
    files = hub.repositories["lab/model"] | hub.repositories["lab/data"]
    assert sum(len(files[name]) for name in hub.fetched) == left
    assert hub.fetched[0] == "rows.csv"  # the smallest first
    assert all(each.is_downloaded() for each in needed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda hub: hub.gated.add("lab/model"), "The model 'lab/model' is gated."),
        (
            lambda hub: hub.repositories["lab/model"].update({"config.json": b"{}"}),
            "which the engine cannot run",
        ),
    ],
)
def test_a_model_that_cannot_be_used_costs_no_other_download(hub, change, message):
    change(hub)
    assert message in refusal(data(), ModelDownload("lab/model"))
    assert set(hub.fetched) <= {"config.json"}


def test_the_base_of_an_adapter_is_checked_too(hub):
    config = {"peft_type": "LORA", "r": 1, "base_model_name_or_path": "lab/model"}
    files = {"adapter_config.json": json.dumps(config).encode(), "adapter_model.safetensors": b"x"}
    hub.repositories["lab/adapter"], hub.gated = files, {"lab/model"}
    assert refusal(ModelDownload("lab/adapter")).startswith("The model 'lab/model' is gated.")


def test_a_model_with_a_shard_missing_is_not_taken_for_downloaded(hub):
    files, model = hub.repositories["lab/model"], ModelDownload("lab/model")
    shards = {n: f"model-0000{n}-of-00002.safetensors" for n in "12"}
    files |= {shards["1"]: files.pop("model.safetensors"), shards["2"]: b"x" * 77}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    folder = model.fetch()
    assert model.is_downloaded()
    for path in ((folder / shards["2"]).resolve(), folder / shards["2"]):
        path.unlink()
    assert (model.is_downloaded(), model.ask().bytes) == (False, 77)


def test_a_hub_that_does_not_answer_is_waited_for_once(hub):
    hub.is_down = True
    assert refusal(data()) == (
        "The data set 'lab/data' could not be downloaded, because the Hugging Face hub does not "
        "answer. Check the connection, or give the folder of a copy as data.path."
    )
    once, hub.asked = hub.asked, 0
    refusal(*(data(file=f"{number}.csv") for number in range(5)))
    assert hub.asked == once
    assert "hub does not answer" in refusal(ModelDownload("lab/model"))


def test_the_plan_asks_the_hub_about_a_model_that_is_not_bundled(hub, run):
    output = run("--claims-plan", "-k", "en2fr", model__name="lab/model").output
    assert "model lab/model: under 0.01 GB" in output
    assert ("It should take about" in output, hub.fetched) == (True, ["config.json"])
    result = run("--claims-plan", "-k", "en2fr", model__name="lab/typo")
    assert "The time and the memory cannot be worked out. The model 'lab/typo'" in result.output
    assert (result.status, "lab/typo: size not known" in result.output) == (0, True)


def same(found):
    expected = Transcoders.load(STORED)
    biases = (np.array_equal(found[layer].b_dec, expected[layer].b_dec) for layer in expected)
    return found.sha256 == expected.sha256 and all(biases)


@pytest.mark.parametrize(
    ("reference", "stored_as"),
    [
        ("lab/sets/mlp/small", "lab/sets"),
        ("lab/sets/mlp/small@v2", "lab/sets@v2"),
        ("hf://lab/sets/mlp/small?revision=v2", "lab/sets@v2"),
    ],
)
def test_a_set_in_a_subfolder_is_read_and_its_neighbours_are_not_fetched(hub, reference, stored_as):
    for folder in ("", "mlp/small/", "mlp/large/"):
        hub.add(stored_as, STORED, folder)
    source = TranscoderSource(reference)
    assert not source.is_downloaded()
    assert source.ask().bytes == sum(f.stat().st_size for f in STORED.glob("*.safetensors"))
    assert same(source.load())
    assert sorted(hub.fetched) == sorted(f"mlp/small/{file.name}" for file in STORED.iterdir())
    assert source.is_downloaded()


def as_google_saves_it(layer, kind):
    own = safetensors.torch.load_file(STORED / f"layer_{layer}.safetensors")
    weights = {
        name.removeprefix("activation_function."): w.float().numpy() for name, w in own.items()
    }
    weights["W_enc"] = np.ascontiguousarray(weights["W_enc"].T)
    if kind == "safetensors":  # Gemma Scope 2
        return safetensors.numpy.save({name.lower(): each for name, each in weights.items()})
    np.savez(file := io.BytesIO(), **weights)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_a_list_of_gemma_scope_files_in_another_repository_is_read(hub, kind):
    # The names sort against the layers, which the list's order alone gives.
    files = {f"l0_{9 - n}/params.{kind}": as_google_saves_it(n, kind) for n in range(4)}
    listed = [f"hf://maker/scope/{name}?revision=v1" for name in files]
    config = yaml.safe_dump(CONFIG | {"transcoders": listed}).encode()
    hub.repositories |= {"maker/scope@v1": files, "lab/list": {"config.yaml": config}}
    source, hub.gated = TranscoderSource("lab/list"), {"maker/scope"}
    assert "https://huggingface.co/maker/scope, then" in refusal(source)
    hub.gated = set()
    assert source.ask().bytes == sum(map(len, files.values()))
    fetch_all([source], show_progress=False)
    hub.is_down = True
    assert source.is_downloaded()
    assert same(source.load())


def local_set(folder, **keys):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG | keys))
    return Transcoders.load(folder)


def test_a_list_may_name_files_on_disk(tmp_path):
    names = [f"layer_{layer}.safetensors" for layer in range(4)]
    assert same(local_set(tmp_path, transcoders=[str(STORED / names[0]), *names[1:]]))
    assert list(local_set(tmp_path, transcoders=names[2:])) == [0, 1]


def test_a_relu_set_has_no_thresholds(tmp_path):
    assert Transcoders.load(STORED)[0].threshold.any()
    assert not local_set(tmp_path, activation="relu")[0].threshold.any()


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("layer_0.safetensors", "is not a list of files"),
        ([], "is not a list of files"),
        ([3], "Cannot read the transcoders"),
        (["absent.npz"], "Cannot read the transcoder absent.npz"),
        (["config.yaml"], "Give a file of circuit-tracer, Gemma Scope or Gemma Scope 2"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, listed, message):
    with pytest.raises(CausalcheckError, match=message):
        local_set(tmp_path, transcoders=listed)


def test_a_set_that_cannot_be_run_or_found_costs_no_download_of_weights(hub):
    hub.add("lab/sets", STORED, "clt/")
    config = yaml.safe_dump(CONFIG | {"model_kind": "cross_layer_transcoder"})
    hub.repositories["lab/sets"]["clt/config.yaml"] = config.encode()
    message = refusal(TranscoderSource("lab/sets/clt"), TranscoderSource("lab/sets/typo"))
    assert "Cross-layer and TopK transcoders cannot be run" in message
    assert "'lab/sets' has no typo/config.yaml" in message
    assert hub.fetched == ["clt/config.yaml"]
