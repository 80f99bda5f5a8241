"""Files that a study needs from elsewhere."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.sizes import FILE_SIZES, Size
from causalcheck.engine.wording import listed

# Behind some mirrors this is set to decades, which overflows the HTTP client's wait for a socket.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)

RepositoryType = Literal["model", "dataset"]
Obstacle = Literal["gated", "offline", "unreachable", "absent", "no room", "other"]


class Download(ABC):
    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def is_downloaded(self) -> bool: ...

    @abstractmethod
    def fetch(self) -> object:
        """Downloads what is not on disk, or says what the user must do."""

    @property
    def family(self) -> str:
        """Names those that a plan lists in one line."""
        return self.label

    @property
    def destination(self) -> Path:
        return Path(huggingface_hub.constants.HF_HUB_CACHE)

    def size(self) -> Size | None:
        """Of the whole, as far as it is known without the network."""
        return None

    def ask(self) -> Size | None:
        """What is left to download. It fails as `fetch` would, and gets only configurations."""
        return self.size()


class DownloadError(CausalcheckError):
    def __init__(self, obstacle: Obstacle, subject: str, folder_key: str, detail: str) -> None:
        self.obstacle, self.subject = obstacle, subject
        self.folder_key, self.detail = folder_key, detail
        super().__init__(explained([self]))


def explained(alike: Sequence[DownloadError]) -> str:
    """The cause and the remedy, once for all the downloads that met one obstacle."""
    subjects = _once_each(each.subject for each in alike)
    keys, details = _once_each(e.folder_key for e in alike), _once_each(e.detail for e in alike)
    is_one = len({each.subject for each in alike}) == 1
    by_hand = f"give {'the folder of a copy' if is_one else 'the folders of copies'} as {keys}"
    failed = f"The {subjects} could not be downloaded"
    return {
        "gated": f"The {subjects} {'is' if is_one else 'are'} gated. Accept "
        f"{'its licence' if is_one else 'their licences'} at {details}, then run `hf auth login` "
        "or set HF_TOKEN.",
        "offline": f"{failed}, because HF_HUB_OFFLINE is set. Unset it, or {by_hand}.",
        "unreachable": f"{failed}, because the Hugging Face hub does not answer. Check the "
        f"connection, or {by_hand}.",
        "absent": f"{failed}: {details}. Check the name (a private repository needs HF_TOKEN), or "
        f"{by_hand}.",
        "no room": f"{failed}, because the disk is full. Free some space, or set HF_HOME to a "
        "folder on another disk.",
        "other": f"{failed}: {details}. Check the name and the connection, or {by_hand}.",
    }[alike[0].obstacle]


def _once_each(names: Iterable[str]) -> str:
    return listed(dict.fromkeys(names))


@dataclass(frozen=True)
class HubFiles(Download):
    what: str
    repository: str
    files: Sequence[str]
    folder_key: str
    """The study key that names a local copy."""
    repository_type: RepositoryType = "model"
    revision: str | None = None

    @property
    def label(self) -> str:
        return f"{self.what} {self.repository}"

    def is_downloaded(self) -> bool:
        return all(map(self._cached, self.files))

    def fetch(self) -> list[Path]:
        with self._errors():
            return [self._cached(file) or Path(self._download(file)) for file in self.files]

    def size(self) -> Size | None:
        return total(map(self._size_of, self.files))

    def ask(self) -> Size:
        with self._errors():
            absent = (file for file in self.files if not self._cached(file))
            return Size(sum(self._download(file, dry_run=True).file_size for file in absent))

    def _size_of(self, file: str) -> Size | None:
        if cached := self._cached(file):
            return Size(cached.stat().st_size)
        known = (
            s for name, like, s in FILE_SIZES if name == self.repository and fnmatch(file, like)
        )
        return next(known, None)

    def _cached(self, file: str) -> Path | None:
        return cached_file(self.repository, file, self.repository_type, self.revision)

    def _download(self, file: str, **options: Any) -> Any:
        return huggingface_hub.hf_hub_download(
            self.repository, file, repo_type=self.repository_type, revision=self.revision, **options
        )

    def _errors(self) -> AbstractContextManager[None]:
        return hub_errors(self.what, self.repository, self.folder_key, self.repository_type)


def total(sizes: Iterable[Size | None]) -> Size | None:
    """None unless all are known."""
    every = list(sizes)
    if len(known := list(filter(None, every))) < len(every):
        return None
    return Size(sum(each.bytes for each in known), any(each.is_estimate for each in known))


def snapshot_size(repository: str, **selection: Any) -> Size:
    """What `snapshot_download` would have to fetch."""
    with disable_progress_bars():
        files = huggingface_hub.snapshot_download(repository, dry_run=True, **selection)
    return Size(sum(file.file_size for file in files if file.will_download))


def cached_file(
    repository: str, file: str, kind: RepositoryType = "model", revision: str | None = None
) -> Path | None:
    try:
        found = huggingface_hub.try_to_load_from_cache(
            repository, file, revision=revision, repo_type=kind
        )
    except errors.HFValidationError:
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
    except Exception as error:  # the hub's client raises its own, its transport's and the OS's
        page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{repository}"
        obstacle, detail = _obstacle(error, page)
        raise DownloadError(obstacle, f"{what} '{repository}'", folder_key, detail) from error


def _obstacle(error: BaseException, page: str) -> tuple[Obstacle, str]:
    """The client wraps the cause in a paragraph of its own, so the innermost is looked at first."""
    if error.__cause__ and (inner := _obstacle(error.__cause__, page))[0] != "other":
        return inner
    match error:
        case errors.GatedRepoError():
            return "gated", page
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return "absent", "no folder and no repository on the hub has that name"
        case errors.RevisionNotFoundError():
            return "absent", "the repository has no such revision"
        case errors.RemoteEntryNotFoundError():
            _, _, file = error.response.url.path.partition("/resolve/")[2].partition("/")
            return "absent", f"the repository has no {file}"
        case OSError(errno=errno.ENOSPC):
            return "no room", ""
        case errors.HfHubHTTPError():
            return "other", f"the hub answered with status {error.response.status_code}"
        case _ if huggingface_hub.constants.HF_HUB_OFFLINE:
            return "offline", ""
        case errors.LocalEntryNotFoundError() | errors.DryRunError() if not isinstance(
            error.__cause__, errors.HfHubHTTPError
        ):
            return "unreachable", ""
    return _obstacle(error.__cause__, page) if error.__cause__ else ("other", first_line(error))
