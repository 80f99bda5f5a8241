"""Where an SAE's files are, and sae-lens's loader for them."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest import mock

from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.hub import Download, HubFiles, cached_revision
from causalcheck.engine.sizes import Size

GOOGLE_FILES = {
    "gemma_2": "params.npz",
    "gemma_2_transcoder": "params.npz",
    "gemma_3": "params.safetensors",
}
"""By sae-lens's name for the loader."""
SPARSIFY_ID = r"layers\.\d+"


@dataclass(frozen=True)
class SaeSource(Download):
    source: str
    """A folder saved by sae-lens or, with `sae_id`, a release or a hub repository."""
    sae_id: str | None = None
    copy: Path | None = None
    """A folder with the layout of a Gemma Scope release's repository."""
    section: str = "dictionaries"
    """Of the study, for errors to name."""

    @property
    def name(self) -> str:
        return f"{self.source}/{self.sae_id}" if self.sae_id else self.source

    @property
    def label(self) -> str:
        return f"SAE {self.name}"

    @property
    def family(self) -> str:
        return f"SAE {self.source}"

    def local_files(self) -> list[Path]:
        """The files, unless they come from the hub."""
        if self._is_folder:
            return sorted(path for path in Path(self.name).glob("*") if path.is_file())
        return [self.copy / self._google.files[0]] if self.copy and self._google else []

    @property
    def revision(self) -> str | None:
        """The commit of the hub repository that is on disk."""
        if self._is_folder or self.copy:
            return None
        return cached_revision(self._release.repo_id if self._release else self.source)

    def is_downloaded(self) -> bool:
        if self._is_folder or self.copy:
            return True
        return self._google is not None and self._google.is_downloaded()

    def size(self) -> Size | None:
        if files := [file for file in self.local_files() if file.is_file()]:
            return Size(sum(file.stat().st_size for file in files))
        return self._google.size() if not self._is_folder and self._google else None

    def ask(self) -> Size | None:
        """Of other releases, only sae-lens knows which files it will want."""
        return self._google.ask() if self._google else None

    def fetch(self) -> None:
        if not self._is_folder and self._google:
            self._google_file()
        elif not self.local_files():
            self.load()  # only sae-lens knows which files its other loaders want

    def load(self) -> Any:
        from sae_lens import SAE
        from sae_lens.loading import pretrained_sae_loaders as loaders

        converter: Any = None
        if not self._is_folder and self._google:
            converter = partial(_read_google_file, self.source, self._google_file())
        elif not (self._is_folder or self._release) and re.match(SPARSIFY_ID, str(self.sae_id)):
            converter = loaders.sparsify_huggingface_loader
        try:
            if Path(self.name, loaders.SPARSIFY_WEIGHTS_FILENAME).is_file():
                return SAE.load_from_disk(self.name, "cpu", "float32", loaders.sparsify_disk_loader)
            if self._is_folder:
                return SAE.load_from_disk(self.name, device="cpu", dtype="float32")
            return SAE.from_pretrained(
                self.source, str(self.sae_id), device="cpu", dtype="float32", converter=converter
            )
        except Exception as error:  # sae-lens passes on whatever its many loaders raise
            raise CausalcheckError(
                f"Could not load the SAE '{self.name}': {first_line(error)}. Give a folder saved "
                "by sae-lens or sparsify, or a release together with its sae_id."
            ) from error

    @property
    def _is_folder(self) -> bool:
        return self.sae_id is None or Path(self.source).is_dir()

    @cached_property
    def _release(self) -> Any:
        from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

        return get_pretrained_saes_directory().get(self.source)

    @cached_property
    def _google(self) -> HubFiles | None:
        release = self._release
        if release is None or release.conversion_func not in GOOGLE_FILES:
            if self.copy:
                raise CausalcheckError(
                    f"{self.section}.path is for Gemma Scope releases, and '{self.source}' is not "
                    "one. Name a folder saved by sae-lens in place of the release."
                )
            return None
        if self.sae_id not in release.saes_map:
            raise CausalcheckError(
                f"The release '{self.source}' has no SAE '{self.sae_id}'. Check the layer and "
                f"the id, which reads like {list(release.saes_map)[-1]}."
            )
        file = f"{release.saes_map[self.sae_id]}/{GOOGLE_FILES[release.conversion_func]}"
        return HubFiles("SAE", release.repo_id, (file,), f"{self.section}.path")

    def _google_file(self) -> Path:
        assert self._google is not None
        [file] = self.local_files() or self._google.fetch()
        if not file.is_file():
            raise CausalcheckError(
                f"{file} is missing. Download {self._google.files[0]} from "
                f"{self._google.repository}, or correct {self.section}.path."
            )
        return file


def _read_google_file(release: str, file: Path, **arguments: Any) -> Any:
    """sae-lens's own loader, pointed at a file on disk: by itself it always asks the hub."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def find(repo_id: str, filename: str, **_: Any) -> Path:
        if not (found := file.with_name(Path(filename).name)).is_file():
            raise EntryNotFoundError(filename)  # the loader can do without config.json
        return found

    def shapes(repo_id: str, filename: str) -> dict[str, list[int]]:
        with safe_open(file, "pt") as tensors:
            return {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118

    load = loaders.NAMED_PRETRAINED_SAE_LOADERS[loaders.get_conversion_loader_name(release)]
    with mock.patch.multiple(loaders, hf_hub_download=find, get_safetensors_tensor_shapes=shapes):
        config, weights, sparsity = load(**arguments)
    # The Gemma 2 loaders guess the sizes from names.
    config["d_in"], config["d_sae"] = weights["W_enc"].shape
    if "d_out" in config:
        config["d_out"] = weights["W_dec"].shape[1]
    return config, weights, sparsity
