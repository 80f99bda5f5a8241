"""Time and resident memory, in a module that another environment can import too."""

import threading
from collections.abc import Callable

import psutil
from timing import timed


def measured[T](work: Callable[[], T]) -> tuple[float, tuple[float, float, float], T]:
    """The seconds, the process's memory and the result.

    The memory is in GiB: before the work, at most during it, and at most without mapped files.
    """
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info()]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(process.memory_info())

    threading.Thread(target=watch, daemon=True).start()
    seconds, result = timed(work)
    done.set()
    resident = [each.rss / 2**30 for each in samples]
    own = max(each.rss - each.shared for each in samples) / 2**30
    return seconds, (resident[0], max(resident), own), result
