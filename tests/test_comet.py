"""COMET in process, against unbabel-comet in an environment of its own."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from causalcheck.engine import CausalcheckError, Lab, load_study, read_parallel
from causalcheck.engine.metrics.comet.checkpoint import comet_files
from causalcheck.engine.metrics.comet.encoder import Encoder
from causalcheck.engine.metrics.comet.external import External
from causalcheck.engine.metrics.comet.regression import Regression
from causalcheck.engine.model.hardware import Hardware

pytestmark = pytest.mark.xdist_group("comet")


def in_process(folder):
    return Regression(comet_files(str(folder)), Hardware.choose("auto", "float32"))


@pytest.fixture(scope="module")
def rows(wmt24pp):
    corpus = read_parallel(wmt24pp)
    en, zh, ar, egyptian = (corpus.texts(code) for code in ("en", "zh", "ar_SA", "ar_EG"))
    return [
        *((en[row], zh[row + row % 2], zh[row]) for row in range(200, 206)),
        *((en[row], egyptian[row], ar[row]) for row in range(200, 206)),
        (zh[300], "", ar[300]),
        ("", "", ""),
        (en[300], " ".join(zh[:40]), zh[300]),  # far over 510 tokens
        (en[301], "  a <pad> b </s> <mask>\t😀 ｶﾞ\n", ar[301]),
    ]


def test_scores_match_unbabel_comet(comet_of, comet_environment, rows, request):
    """With --full-calibration on the real xlm-roberta-base, which takes over a minute."""
    is_real = request.config.getoption("full_calibration")
    folder = comet_of("FacebookAI/xlm-roberta-base") if is_real else comet_of()
    expected = External(comet_environment, comet_files(str(folder))[1], "cpu").predict(rows)
    scores = in_process(folder).predict(rows)
    print(f"largest difference: {np.abs(np.subtract(scores, expected)).max():.1e}")
    assert np.std(expected) > 0.02
    assert scores == pytest.approx(expected, abs=1e-4)
    if is_real:
        shutil.rmtree(folder)  # over a gigabyte


def test_each_distinct_text_is_embedded_once_whatever_the_batch(comet_of, rows):
    model = in_process(comet_of())
    with mock.patch.object(
        Encoder, "_pooled", autospec=True, side_effect=Encoder._pooled
    ) as pooled:
        one_by_one = [score for row in rows * 2 for score in model.predict([row])]
    assert sum(len(call.args[1]) for call in pooled.call_args_list) == len(set(sum(rows, ())))
    assert one_by_one == pytest.approx(in_process(comet_of()).predict(rows) * 2, abs=1e-5)


def changed(original, folder, change):
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("encoder"))
    saved = torch.load(folder / "checkpoints/model.ckpt", weights_only=True)
    change(saved)
    torch.save(saved, folder / "checkpoints/model.ckpt")
    return folder


def test_a_study_can_name_an_environment_for_any_model(comet_of, comet_environment, tmp_path, rows):
    folder = changed(comet_of(), tmp_path / "m", lambda c: c["hyper_parameters"].update(pool="cls"))
    keys = ["metrics.quality=comet", f"metrics.comet={folder}"]
    with pytest.raises(CausalcheckError, match=r"pool = 'cls'.*metrics.comet_environment"):
        Lab(load_study("smol", keys), tmp_path).metric("quality", "en2fr_en")
    lab = Lab(
        load_study("smol", [*keys, f"metrics.comet_environment={comet_environment}"]), tmp_path
    )
    metric = lab.metric("quality", "en2fr_en")
    scores = np.array(metric.statistics(rows))[:, 0]
    assert "unbabel-comet 2." in metric.signature
    assert len(set(scores)) == len(rows)
    assert scores != pytest.approx(100 * np.array(in_process(comet_of()).predict(rows)), abs=1)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_scorer_runs_code_from_a_checkpoint(comet_of, comet_environment, tmp_path):
    folder = changed(comet_of(), tmp_path / "m", lambda c: c.update(x=Touch(tmp_path / "touched")))
    with pytest.raises(CausalcheckError, match="could run code"):
        in_process(folder)
    with pytest.raises(CausalcheckError, match="Weights only load failed"):
        External(comet_environment, folder / "checkpoints/model.ckpt", "cpu")
    assert not (tmp_path / "touched").exists()


def test_lightnings_own_dict_of_settings_is_read_as_a_plain_one(comet_of, tmp_path, rows):
    module = "pytorch_lightning.utilities.parsing"
    kind = type("AttributeDict", (dict,), {"__module__": module})

    def wrap(saved):
        saved["hyper_parameters"] = kind(saved["hyper_parameters"])

    packages = {module.rsplit(".", n)[0]: mock.Mock(AttributeDict=kind) for n in range(3)}
    with mock.patch.dict("sys.modules", packages):
        folder = changed(comet_of(), tmp_path / "m", wrap)
    assert in_process(folder).predict(rows) == in_process(comet_of()).predict(rows)


@pytest.mark.parametrize(
    "name", ["encoder.model.encoder.layer.0.output.dense.bias", "estimator.ff.3.weight"]
)
def test_a_missing_weight_is_never_left_random(comet_of, tmp_path, name):
    folder = changed(comet_of(), tmp_path / "m", lambda saved: saved["state_dict"].pop(name))
    with pytest.raises(CausalcheckError, match="is damaged, or does not fit"):
        in_process(folder)
