"""Files that a study needs from elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, HFValidationError

from causalcheck.engine.errors import CausalcheckError, first_line

RepositoryType = Literal["model", "dataset"]


class Download(Protocol):
    @property
    def label(self) -> str: ...

    def is_downloaded(self) -> bool: ...

    def fetch(self) -> object:
        """Downloads what is not on disk, or says what the user must do."""


@dataclass(frozen=True)
class HubFiles:
    what: str
    repository: str
    files: Sequence[str]
    folder_key: str
    """The study key that names a local copy."""
    repository_type: RepositoryType = "model"

    @property
    def label(self) -> str:
        files = self.files[0] if len(self.files) == 1 else f"{len(self.files)} files"
        return f"{self.what} {self.repository} ({files})"

    def is_downloaded(self) -> bool:
        return all(map(self._cached, self.files))

    def fetch(self) -> list[Path]:
        with hub_errors(self.what, self.repository, self.folder_key, self.repository_type):
            return [self._cached(file) or self._download(file) for file in self.files]

    def _cached(self, file: str) -> Path | None:
        return cached_file(self.repository, file, self.repository_type)

    def _download(self, file: str) -> Path:
        kind = self.repository_type
        return Path(huggingface_hub.hf_hub_download(self.repository, file, repo_type=kind))


def cached_file(
    repository: str, file: str, kind: RepositoryType = "model", revision: str | None = None
) -> Path | None:
    try:
        found = huggingface_hub.try_to_load_from_cache(
            repository, file, revision=revision, repo_type=kind
        )
    except HFValidationError:
        return None
    return Path(found) if isinstance(found, str) else None


def cached_revision(repository: str) -> str | None:
    folder = f"models--{repository.replace('/', '--')}"
    head = Path(huggingface_hub.constants.HF_HUB_CACHE, folder, "refs", "main")
    return head.read_text().strip() if head.is_file() else None


@contextmanager
def hub_errors(
    what: str, repository: str, folder_key: str, kind: RepositoryType = "model"
) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{repository}"
        raise CausalcheckError(
            f"The {what} '{repository}' is gated. Accept its licence at {page}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except Exception as error:  # the hub's client raises its own, its transport's and the OS's
        raise CausalcheckError(
            f"The {what} '{repository}' is not a folder and could not be downloaded: "
            f"{first_line(error)}. Check the name and the connection (if it is gated, accept its "
            f"licence and set HF_TOKEN), or download it and give its folder as {folder_key}."
        ) from error
