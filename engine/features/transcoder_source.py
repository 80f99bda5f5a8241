"""Transcoders in sae-lens's and circuit-tracer's file formats."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import huggingface_hub
import yaml

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.files import read_text
from causalcheck.engine.hub import cached_file, cached_revision, hub_errors

if TYPE_CHECKING:
    from causalcheck.engine.features.direction import ReadPoint
    from causalcheck.engine.features.transcoder import Transcoder, Transcoders

SITES: "dict[str, ReadPoint]" = {
    "hook_resid_mid": "mlp_residual",
    "ln2.hook_normalized": "mlp_normalized",
    "mlp.hook_in": "mlp_input",
}
OUTPUTS = ("hook_mlp_out", "mlp.hook_out")
CONFIG, LAYERS = "config.yaml", "layer_*.safetensors"


@dataclass(frozen=True)
class TranscoderSource:
    source: str
    ids: tuple[str, ...] = ()
    """sae-lens's, one a layer. Without them, `source` has circuit-tracer's layout."""
    copy: Path | None = None

    @property
    def label(self) -> str:
        return f"transcoders {self.source}" + (f" ({len(self.ids)} layers)" if self.ids else "")

    @property
    def revision(self) -> str | None:
        return self._sae_lens[0].revision if self.ids else cached_revision(self.source)

    def local_files(self) -> list[Path]:
        """The files, unless sae-lens gets them from the hub."""
        if self.ids:
            return [file for each in self._sae_lens for file in each.local_files()]
        return [self._folder() / CONFIG, *sorted(self._folder().glob(LAYERS))]

    def is_downloaded(self) -> bool:
        if self.ids:
            return all(each.is_downloaded() for each in self._sae_lens)
        config = cached_file(self.source, CONFIG)
        return Path(self.source).is_dir() or bool(config and any(config.parent.glob(LAYERS)))

    def fetch(self) -> None:
        for each in self._sae_lens:
            each.fetch()
        self.local_files()

    def load(self) -> "Transcoders":
        from causalcheck.engine.features.transcoder import Transcoders

        if self.ids:
            return Transcoders(_from_sae_lens(each.load(), each.name) for each in self._sae_lens)
        return Transcoders(_from_circuit_tracer(*self.local_files()))

    @property
    def _sae_lens(self) -> list[SaeSource]:
        return [SaeSource(self.source, id_, self.copy, "transcoders") for id_ in self.ids]

    def _folder(self) -> Path:
        if Path(self.source).is_dir():
            return Path(self.source)
        with hub_errors("transcoder set", self.source, "transcoders.source"):
            patterns = [CONFIG, LAYERS]
            return Path(huggingface_hub.snapshot_download(self.source, allow_patterns=patterns))


def _from_sae_lens(loaded: Any, name: str) -> "Transcoder":
    import torch

    from causalcheck.engine.features.transcoder import Transcoder

    config, weights = loaded.cfg, loaded.state_dict()
    plain = config.normalize_activations == "none" and not config.apply_b_dec_to_input
    if not (plain and re.fullmatch("(jumprelu_)?(skip_)?transcoder", config.architecture())):
        raise CausalcheckError(
            f"{name} is a '{config.architecture()}' dictionary, or changes its input first. "
            "Use ReLU or JumpReLU transcoders that read their site as it is."
        )
    match = re.fullmatch(r"blocks\.(\d+)\.(.*)", config.metadata.hook_name or "")
    output = re.sub(r"^blocks\.\d+\.", "", config.metadata.hook_name_out or "hook_mlp_out")
    site = _site(name, match[2] if match else str(config.metadata.hook_name), output)
    assert match is not None
    threshold = weights.get("threshold", torch.zeros(()))
    encoder = weights["W_enc"].T, weights["b_enc"], threshold
    rest = weights["W_dec"], config.metadata.model_name, weights.get("b_dec"), weights.get("W_skip")
    return Transcoder(int(match[1]), site, *encoder, *rest)


def _from_circuit_tracer(described: Path, *files: Path) -> "list[Transcoder]":
    import safetensors.torch
    import torch

    from causalcheck.engine.features.transcoder import Transcoder

    folder, text = described.parent, read_text(described)
    try:
        config = yaml.safe_load(text)
        kind, hooks = (
            config["model_kind"],
            [config[f"feature_{x}_hook"] for x in ("input", "output")],
        )
        layers = {
            int(file.stem.removeprefix("layer_")): safetensors.torch.load_file(file)
            for file in files
        }
        is_top_k = config.get("activation") == "topk" or any("k" in w for w in layers.values())
        parts = {
            layer: (
                w["W_enc"],
                w["b_enc"],
                w.get("activation_function.threshold", torch.zeros(())),
                w["W_dec"],
                config.get("model_name"),
                w.get("b_dec"),
                w.get("W_skip"),
            )
            for layer, w in layers.items()
        }
    except Exception as error:  # YAML's, safetensors', and those of a key that is missing
        raise CausalcheckError(
            f"Cannot read the transcoders in {folder}: {first_line(error)}. Give circuit-tracer's "
            f"{CONFIG} and {LAYERS}."
        ) from error
    if kind != "transcoder_set" or is_top_k or not layers:
        raise CausalcheckError(
            f"{folder} does not hold a ReLU or JumpReLU 'transcoder_set' as {LAYERS}. Cross-layer "
            "and TopK transcoders cannot be run."
        )
    site = _site(str(folder), *hooks)
    return [Transcoder(layer, site, *weights) for layer, weights in parts.items()]


def _site(name: str, reads: str, writes: str) -> "ReadPoint":
    if reads not in SITES or writes not in OUTPUTS:
        raise CausalcheckError(
            f"{name} reads '{reads}' and writes '{writes}'. Use transcoders from one of "
            f"{', '.join(SITES)} to hook_mlp_out."
        )
    return SITES[reads]
