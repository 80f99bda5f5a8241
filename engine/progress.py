"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(label: str | None, total: int) -> "tqdm[Any]":
    """A bar with the time left, on standard error. Without a label it shows nothing."""
    return tqdm(
        desc=label,
        total=total,
        disable=label is None or total == 0,
        bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} gone, {remaining} left",
        # Work arrives in waves, so the overall rate predicts better than the recent one.
        smoothing=0,
        miniters=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
    )
