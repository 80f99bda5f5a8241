"""Transcoders in sae-lens's and circuit-tracer's file formats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.circuit_tracer import TranscoderSet, read_layer
from causalcheck.engine.features.source import SaeSource
from causalcheck.engine.hub import Download, cached_revision, total
from causalcheck.engine.sizes import Size

if TYPE_CHECKING:
    from causalcheck.engine.features.direction import ReadPoint
    from causalcheck.engine.features.transcoder import Transcoder, Transcoders

SITES: dict[str, ReadPoint] = {
    "hook_resid_mid": "mlp_residual",
    "ln2.hook_normalized": "mlp_normalized",
    "mlp.hook_in": "mlp_input",
}
OUTPUTS = ("hook_mlp_out", "mlp.hook_out")


@dataclass(frozen=True)
class TranscoderSource(Download):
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
        described = self._set.described()
        return [described.file, *self._set.files(described).values()]

    def is_downloaded(self) -> bool:
        return all(each.is_downloaded() for each in self._parts)

    def size(self) -> Size | None:
        return total(each.size() for each in self._parts)

    def ask(self) -> Size | None:
        if not self.ids:
            _site(self.source, *self._set.described().hooks)
        return total(each.ask() for each in self._parts if not each.is_downloaded())

    def fetch(self) -> None:
        for each in self._sae_lens:
            each.fetch()
        self.local_files()

    def load(self) -> Transcoders:
        from causalcheck.engine.features.transcoder import Transcoder, Transcoders

        if self.ids:
            return Transcoders(_from_sae_lens(each.load(), each.name) for each in self._sae_lens)
        described = self._set.described()
        site = _site(self.source, *described.hooks)
        return Transcoders(
            Transcoder(layer, site, made_for=described.model, **read_layer(file, described.is_relu))
            for layer, file in self._set.files(described).items()
        )

    @property
    def _sae_lens(self) -> list[SaeSource]:
        return [SaeSource(self.source, id_, self.copy, "transcoders") for id_ in self.ids]

    @property
    def _set(self) -> TranscoderSet:
        return TranscoderSet(self.source)

    @property
    def _parts(self) -> Sequence[SaeSource | TranscoderSet]:
        return self._sae_lens or [self._set]


def _from_sae_lens(loaded: Any, name: str) -> Transcoder:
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


def _site(name: str, reads: str, writes: str) -> ReadPoint:
    if reads not in SITES or writes not in OUTPUTS:
        raise CausalcheckError(
            f"{name} reads '{reads}' and writes '{writes}'. Use transcoders from one of "
            f"{', '.join(SITES)} to hook_mlp_out."
        )
    return SITES[reads]
