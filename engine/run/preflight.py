"""Before the first download: every gate, every size and the room on disk, in one message."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import Download, DownloadError, explained
from causalcheck.engine.progress import downloading
from causalcheck.engine.sizes import LEAST_SHOWN, Size, gigabytes


def fetch_all(needed: Sequence[Download], show_progress: bool) -> None:
    sizes, problems = _checked(needed)
    if problems:
        many = [f"{len(problems)} things stop the run, and nothing was downloaded."]
        raise CausalcheckError("\n".join(many * (len(problems) > 1) + problems))
    # The smallest come first, with those that could not be checked, so a failure costs least.
    for download in sorted(sizes, key=lambda each: (sizes[each] or Size(0)).bytes):
        size = sizes[download]
        is_shown = show_progress and size is not None and size.bytes >= LEAST_SHOWN
        with downloading(f"Downloading the {download.label} ({size})" if is_shown else None):
            download.fetch()


def _checked(needed: Sequence[Download]) -> tuple[dict[Download, Size | None], list[str]]:
    """What is left to download, and all that is wrong."""
    sizes: dict[Download, Size | None] = {}
    refused: dict[str, list[DownloadError]] = {}
    problems = []
    for download in dict.fromkeys(needed):
        try:
            if download.is_downloaded():
                download.fetch()  # which finds what a folder lacks
                continue
            sizes[download] = download.size()  # so that what is refused still counts for room
            if "unreachable" not in refused:  # each question would wait as long again
                sizes[download] = download.ask()
        except DownloadError as error:
            alike = error.obstacle + error.detail * (error.obstacle != "gated")
            refused.setdefault(alike, []).append(error)
        except CausalcheckError as error:
            problems.append(str(error))
    return sizes, [
        *map(explained, refused.values()),
        *dict.fromkeys(problems),
        *lacking_room(sizes),
    ]


def lacking_room(sizes: Mapping[Download, Size | None]) -> Iterator[str]:
    disks: dict[int, tuple[Path, Path, int]] = {}
    for download, size in sizes.items():
        folder = download.destination.absolute()
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        *places, count = disks.get(disk := existing.stat().st_dev, (folder, existing, 0))
        disks[disk] = places[0], places[1], count + (size.bytes if size else 0)
    for folder, existing, count in disks.values():
        if count > (free := shutil.disk_usage(existing).free):
            yield (
                f"The downloads need {gigabytes(count)} in {folder}, and its disk has "
                f"{gigabytes(free)} free. Free some space, or set HF_HOME and --claims-cache to "
                "folders on a larger disk."
            )
