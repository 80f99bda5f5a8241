"""COMET's reference-based regression model, read from its official checkpoint."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.files import read_text
from causalcheck.engine.hub import HubFiles
from causalcheck.engine.metrics.comet.encoder import FILES, Encoder
from causalcheck.engine.metrics.metric import Inputs
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.padding import pad_rows
from causalcheck.engine.progress import progress_bar

SUPPORTED = {
    "class_identifier": "regression_metric",
    "encoder_model": "XLM-RoBERTa",
    "layer": "mix",
    "layer_norm": False,
    "pool": "avg",
    "activations": "Tanh",
    "final_activation": None,
}
# Lightning saves its settings in a dict of its own, which is read as a plain one.
LIGHTNING_DICTS = [
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
]
ELSEWHERE = "Name an environment that has unbabel-comet as metrics.comet_environment."
MOST_EMBEDDINGS = 100_000
ESTIMATOR_ROWS = 256


class Regression:
    def __init__(self, files: Sequence[Path], hardware: Hardware, label: str | None = None) -> None:
        self._device, self._label = hardware.device, label
        self._embeddings: dict[str, Tensor] = {}
        settings, weights = _read(*files)
        name = settings["pretrained_model"]
        encoder_files = [Path(name, file) for file in FILES]
        if not Path(name).is_dir():
            where = "pretrained_model in the checkpoint"
            encoder_files = HubFiles("COMET encoder", name, FILES, where).fetch()
        try:
            mix = _mix(_part(weights, "layerwise_attention."), settings)
            self._encoder = Encoder(encoder_files, _part(weights, "encoder.model."), mix, hardware)
            # Each hidden layer is followed by its activation and its dropout.
            layers = range(0, 3 * len(settings["hidden_sizes"]) + 1, 3)
            ff = {key: w.to(self._device) for key, w in _part(weights, "estimator.ff.").items()}
            self._estimator = [(ff[f"{layer}.weight"], ff[f"{layer}.bias"]) for layer in layers]
        except Exception as error:  # Transformers passes on whatever its readers raise
            raise CausalcheckError(
                f"{files[1]} is damaged, or does not fit '{name}': {first_line(error)}. "
                "Download it again."
            ) from error

    @torch.inference_mode()
    def predict(self, rows: Sequence[Inputs]) -> list[float]:
        """Scores rows of (source, translation, reference), embedding each distinct text once."""
        if len(self._embeddings) > MOST_EMBEDDINGS:
            self._embeddings.clear()
        new = list({text for row in rows for text in row} - self._embeddings.keys())
        with progress_bar(self._label, sum(map(len, new))) as bar:
            for embedded in self._encoder.embed(new):
                self._embeddings |= embedded
                bar.update(sum(map(len, embedded)))
        scores = []
        for start in range(0, len(rows), ESTIMATOR_ROWS):
            columns = zip(*rows[start : start + ESTIMATOR_ROWS], strict=True)
            stacked = (torch.stack([self._embeddings[text] for text in c]) for c in columns)
            scores += self._estimate(*(x.to(self._device) for x in stacked)).tolist()
        return scores

    def _estimate(self, source: Tensor, output: Tensor, reference: Tensor) -> Tensor:
        pairs = [x for y in (reference, source) for x in (output * y, (output - y).abs())]
        hidden = pad_rows(torch.cat([output, reference, *pairs], dim=1))
        *inner, (last, offset) = self._estimator
        for weight, bias in inner:
            hidden = torch.nn.functional.linear(hidden, weight, bias).tanh()
        # A sum, not a matrix product, so that a row's score never depends on its batch.
        return (hidden[: len(output)] * last).sum(-1) + offset


def _part(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v.float() for k, v in weights.items() if k.startswith(prefix)}


def _mix(weights: Mapping[str, Tensor], settings: Mapping[str, Any]) -> Tensor:
    """The weight of each of the encoder's hidden states."""
    scalars = _part(weights, "scalar_parameters.")
    scores = torch.cat([scalars[str(layer)] for layer in range(len(scalars))])
    sparse = settings.get("layer_transformation") == "sparsemax"
    return (_sparsemax(scores) if sparse else scores.softmax(0)) * weights["gamma"]


def _read(described: Path, file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        declared = dict(yaml.safe_load(read_text(described)))
        with torch.serialization.safe_globals([(OrderedDict, name) for name in LIGHTNING_DICTS]):
            saved = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        # As in unbabel-comet, the checkpoint's own settings win, and these are its defaults.
        settings = SUPPORTED | {"layer_norm": True} | dict(saved["hyper_parameters"])
        weights = dict(saved["state_dict"])
    except pickle.UnpicklingError as error:
        raise CausalcheckError(
            f"{file} holds more than weights and plain settings, so loading it could run code. "
            "Use the official checkpoint."
        ) from error
    except (yaml.YAMLError, RuntimeError, OSError, KeyError, TypeError, ValueError) as error:
        raise CausalcheckError(
            f"Cannot read the COMET model in {described.parent}: {first_line(error)}. "
            "Download it again."
        ) from error
    settings["class_identifier"] = declared.get("class_identifier")
    if declared.get("layer_transformation") == "sparsemax_patch":  # its name for a softmax
        settings["layer_transformation"] = "softmax"
    for key, value in SUPPORTED.items():
        if settings[key] != value:
            raise CausalcheckError(
                f"The COMET model in {described.parent} has {key} = {settings[key]!r}, and "
                f"scoring in process needs {value!r}. {ELSEWHERE}"
            )
    return settings, weights


def _sparsemax(scores: Tensor) -> Tensor:
    """The nearest point of the simplex."""
    ordered = scores.sort(descending=True).values
    thresholds = (ordered.cumsum(0) - 1) / torch.arange(1, len(scores) + 1)
    return (scores - thresholds[ordered > thresholds][-1]).relu()
