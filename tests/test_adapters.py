"""LoRA adapters give what PEFT gives, and what cannot be applied is refused."""

import json
import shutil
from unittest import mock

import peft
import pytest
import safetensors.torch
import torch
import transformers

from causalcheck.engine import CausalcheckError, Model
from causalcheck.engine.model.checkpoint import (
    checkpoint_files,
    find_checkpoint,
    is_downloaded,
    shape_of,
)

import tiny
from oracle import SiteOracle
from site_cases import PROMPTS, REFERENCES, SOURCES, assert_parity, each_site_and_edit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def save_adapter(folder, base, **options):
    torch.manual_seed(0)
    options = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False} | options
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(model, peft.LoraConfig(**options)).save_pretrained(folder)
    return folder


def configure(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def scores(name, dtype="float32"):
    return Model.load(name, dtype).score(["Hello"], [" there"])[0][0]


@pytest.fixture
def adapter(folder_of, tmp_path):
    return save_adapter(tmp_path / "adapter", folder_of("llama"))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"1.mlp.down_proj": 3}}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("gpt_neox", {"use_rslora": True, "lora_alpha": 0.5}),
        ("gemma3", {"target_modules": ["v_proj", "down_proj"]}),
        ("phi3", {"target_modules": ["qkv_proj", "lm_head"]}),
    ],
)
def test_each_site_and_edit_under_an_adapter(folder_of, tmp_path, family, options):
    save_adapter(tmp_path, folder_of(family), **options)
    model, oracle = Model.load(tmp_path, "float32"), SiteOracle(folder_of(family))
    without = oracle.difference(PROMPTS[0], "a", "b", [])
    peft.PeftModel.from_pretrained(oracle.model, tmp_path)  # changes the model in place
    assert abs(oracle.difference(PROMPTS[0], "a", "b", []) - without) > 0.01
    arms = each_site_and_edit(model, SOURCES[:1], REFERENCES)
    assert_parity(model, oracle, PROMPTS[:1], ["a"], ["b"], arms, new_tokens=2)


def test_the_base_may_lie_in_the_adapters_folder(adapter, folder_of):
    expected = scores(adapter)
    torch.testing.assert_close(scores(adapter, "bfloat16"), expected, atol=0.3, rtol=0)
    shutil.copytree(folder_of("llama"), adapter, dirs_exist_ok=True)
    configure(adapter, base_model_name_or_path="no-such/model")
    assert torch.equal(scores(adapter), expected)
    assert {path.parent for path in checkpoint_files(adapter)} == {adapter}


def test_the_files_are_those_of_both_with_the_tokenizer_that_is_used(adapter, folder_of):
    def folders():
        files = checkpoint_files(adapter)
        assert len({path.name for path in files}) == len(files)
        names = ["model.safetensors", "adapter_model.safetensors", "tokenizer.json"]
        return [path.parent for name in names for path in files if path.name == name]

    base = folder_of("llama")
    assert folders() == [base, adapter, base]
    assert shape_of(adapter) == shape_of(base)
    tiny.save_tokenizer(adapter)
    (adapter / "chat_template.jinja").write_text("Own")
    assert folders() == [base, adapter, adapter]
    assert len(Model.load(adapter).tokenizer.encode(["A longer message"], chat=True)[0]) == 3


def test_an_adapter_on_the_hub_brings_its_base_at_its_revision(adapter, folder_of):
    configure(adapter, base_model_name_or_path="someone/base", revision="v2")
    hub = {("someone/adapter", None): adapter, ("someone/base", "v2"): folder_of("llama")}
    cached = {}

    def download(name, revision, **_):
        return cached.setdefault((name, revision), hub[name, revision])

    def look_up(name, file, revision, **_):
        folder = cached.get((name, revision))
        return str(folder / file) if folder and (folder / file).exists() else None

    with mock.patch.multiple(
        "huggingface_hub", snapshot_download=download, try_to_load_from_cache=look_up
    ):
        download("someone/adapter", None)
        assert not is_downloaded("someone/adapter")
        cached.clear()
        assert find_checkpoint("someone/adapter") == adapter
        assert is_downloaded("someone/adapter")
        assert not torch.equal(scores("someone/adapter"), scores(folder_of("llama")))
        configure(adapter, revision="gone")
        with pytest.raises(CausalcheckError, match=r"needs the base model .* 'someone/base'"):
            find_checkpoint("someone/adapter")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "of the kind IA3"),
        ({"use_dora": True}, "sets use_dora to true"),
        ({"bias": "all"}, 'sets bias to "all"'),
        ({"modules_to_save": ["lm_head"]}, "sets modules_to_save"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"option_of_next_year": 1}, "sets option_of_next_year"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "."}, "no readable config.json"),
    ],
)
def test_options_that_cannot_be_applied_are_refused(adapter, changes, message):
    configure(adapter, **changes)
    with pytest.raises(CausalcheckError, match=message):
        find_checkpoint(adapter)


def test_weights_that_cannot_be_applied_are_refused(adapter, folder_of, tmp_path):
    def refused(folder, message):
        with pytest.raises(CausalcheckError, match=message):
            Model.load(folder)

    refused(
        save_adapter(tmp_path / "a", folder_of("llama"), target_modules=["embed_tokens"]),
        "lora_embedding_A",
    )
    head = save_adapter(tmp_path / "b", folder_of("llama"), target_modules=["lm_head"])
    weights = safetensors.torch.load_file(head / "adapter_model.safetensors")
    weights["base_model.model.lm_head.base_layer.weight"] = torch.zeros(259, tiny.WIDTH)
    safetensors.torch.save_file(weights, head / "adapter_model.safetensors")
    refused(head, "holds lm_head.base_layer.weight")
    configure(adapter, base_model_name_or_path=str(folder_of("gpt2")))
    refused(adapter, "fit no linear layer")
    (adapter / "adapter_model.safetensors").write_text("cut short")
    refused(adapter, "Could not read")
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    refused(adapter, "has no adapter_model.safetensors")
