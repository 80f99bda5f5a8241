"""Progress: on a terminal, a bar that is wiped afterwards; in a log, a plain line now and then."""

import math
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol, TextIO

from huggingface_hub.utils.tqdm import disable_progress_bars
from tqdm import tqdm

from causalcheck.engine.text import WIDTH, wrapped

TICK_SECONDS = 1.0
LOG_SECONDS = 30
"""The least time between two lines of a log. It grows with the run, to a tenth of its length."""


class Bar(Protocol):
    def update(self, count: int = 1, /) -> object: ...


@dataclass
class Display:
    """Where progress goes. pytest is in the middle of a line when a claim starts its work."""

    is_shared: bool = False
    """Whether other processes write to it too, so that no line can be redrawn."""
    is_mid_line: bool = False
    started: float = field(default_factory=time.monotonic)
    last_line: float = field(default_factory=time.monotonic)

    @property
    def redraws(self) -> bool:
        return sys.stderr.isatty() and not self.is_shared

    def is_due(self) -> bool:
        now = time.monotonic()
        return now - self.last_line >= max(LOG_SECONDS, (now - self.started) / 10)

    def line(self, text: str, stream: TextIO) -> None:
        print("\n" * self.is_mid_line + text + "\n", end="", file=stream, flush=True)
        self.is_mid_line, self.last_line = self.is_shared, time.monotonic()


DISPLAY = Display()


@contextmanager
def beside_pytest(is_mid_line: bool, is_shared: bool) -> Iterator[None]:
    """In a log, the hub's client draws no bars either."""
    DISPLAY.is_mid_line, DISPLAY.is_shared = is_mid_line or is_shared, is_shared
    try:
        with nullcontext() if DISPLAY.redraws else disable_progress_bars():
            yield
    finally:
        DISPLAY.is_mid_line = DISPLAY.is_shared = False


@contextmanager
def downloading(notice: str | None) -> Iterator[None]:
    """On a terminal the hub's client draws its own bars, below the notice."""
    if notice:
        DISPLAY.line(wrapped(notice), sys.stderr)
    if notice and DISPLAY.redraws:
        yield
    else:
        with disable_progress_bars(), progress_bar(notice and "The download", 1):
            yield


@contextmanager
def without_transformers_bars() -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    earlier = set_tqdm_hook(lambda bar, given, options: bar(*given, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)


@contextmanager
def progress_bar(label: str | None, total: int) -> Iterator[Bar]:
    """With the time left, on standard error. Without a label it shows nothing."""
    if label is None or total == 0:
        yield _Logged("", total)
    elif DISPLAY.redraws:
        with _drawn(label, total) as bar, _ticking(bar.refresh):
            yield bar
    else:
        logged = _Logged(label, total)
        with _ticking(logged.write_if_due):
            yield logged


@contextmanager
def _ticking(show: Callable[[], object]) -> Iterator[None]:
    """One step of the work can take minutes, in which a run should still show that it is alive."""
    is_over = threading.Event()

    def tick() -> None:
        while not is_over.wait(TICK_SECONDS):
            show()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


class _Logged:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done, self._started = label, total, 0, time.monotonic()
        self._stream = sys.stderr  # which may be redirected meanwhile, to silence a library

    def update(self, count: int = 1, /) -> None:
        self._done += count

    def write_if_due(self) -> None:
        if DISPLAY.is_due():
            share, gone = self._done / self._total, time.monotonic() - self._started
            state = "under way"
            if 0.01 <= share < 1:
                state = f"{share:.0%} done, {duration(gone * (1 - share) / share)} left"
            DISPLAY.line(f"{_cut(self._label)}: {state}", self._stream)


@contextmanager
def _drawn(label: str, total: int) -> Iterator[tqdm[Any]]:
    """Below pytest's unfinished line, to whose end the cursor then returns."""
    below = DISPLAY.is_mid_line
    # The line is made before the cursor is saved, since at the screen's foot that scrolls it.
    print("\033D\033M\0337\n" * below, end="", file=sys.stderr, flush=True)
    try:
        with tqdm(
            desc=_cut(label),
            total=total,
            leave=False,
            ncols=min(WIDTH, shutil.get_terminal_size().columns - 1),
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
            # Work arrives in waves, so the overall rate predicts better than the recent one.
            smoothing=0,
            miniters=1,
            mininterval=0.2,
        ) as bar:
            yield bar
    finally:
        print("\0338" * below, end="", file=sys.stderr, flush=True)


def _cut(label: str) -> str:
    return label if len(label) <= 56 else f"{label[:55]}…"


def duration(seconds: float) -> str:
    """To the precision of a guess."""
    if seconds < 55:
        return f"about {max(1, round(seconds / 10)) * 10} seconds"
    for unit, length, most in (("minute", 60, 90), ("hour", 3600, 48), ("day", 86_400, math.inf)):
        if (count := seconds / length) < most:
            rounded = float(f"{count:.2g}") if count >= 10 else round(2 * count) / 2
            return f"about {rounded:,g} {unit}{'s' * (rounded != 1)}"
    raise ValueError(seconds)
