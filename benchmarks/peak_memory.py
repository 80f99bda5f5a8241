"""Time and resident memory, in a module that another environment can import too."""

import threading
from collections.abc import Callable

import psutil
from timing import timed


def measured[T](work: Callable[[], T]) -> tuple[float, tuple[float, float], T]:
    """The seconds; the process's GiB before the work and at most during it; and the result."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds, result = timed(work)
    done.set()
    return seconds, (samples[0] / 2**30, max(*samples, process.memory_info().rss) / 2**30), result
