"""Runs of pytest in processes that can be killed. They fork from one that has done the imports."""

import multiprocessing
import os
import resource
import signal
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name

import pytest

CLAIMS = Path(__file__).parents[1] / "claims"
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "causalcheck.engine.run.work",
        "causalcheck.reports.cli",
        "causalcheck.reports.plots",
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.tokenization_auto",
    ]
)


def command_line(*arguments, target=CLAIMS, study, **keys):
    """Keywords are study keys, with `__` for the dot."""
    command = [str(target), f"--study={study}", "--claims-cache=store", *arguments]
    command += [f"--study-set={key.replace('__', '.')}={value}" for key, value in keys.items()]
    # The outer run has imported Hypothesis, whose asserts an inner one would like to rewrite.
    command.append("-Wignore:Module already imported so cannot be rewritten; hypothesis")
    # The outer run watches for unraisable errors. An inner one would collect garbage to do so too.
    return [*command, "--import-mode=importlib", "-pno:cacheprovider", "-pno:unraisableexception"]


def start(arguments, **fault):
    process = PROCESSES.Process(target=_main, args=(Path.cwd(), arguments), kwargs=fault)
    process.start()
    return process


def finish(process):
    process.join(120)
    process.kill()
    return process.exitcode


def _main(folder, arguments, signal_after=None, largest_file=None):
    """`signal_after` is a signal, a function, the number of a call to it, and a delay."""
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _before("causalcheck.engine.model.batch:Batch._start", _log_started_rows)
    if signal_after:
        number, function, call, delay = signal_after
        calls = iter(range(1, 10**9))
        timer = threading.Timer(delay, os.kill, (os.getpid(), number))
        _before(function, lambda *_: next(calls) == call and timer.start())
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with Path("output").open("w") as sys.stdout:
        sys.exit(int(pytest.main(arguments)))


def _log_started_rows(batch, indices):
    if indices:
        with Path("started").open("a") as log:
            print(len(indices), file=log)


def _before(address, action):
    module, _, path = address.partition(":")
    owner, _, name = path.rpartition(".")
    owner = resolve_name(f"{module}:{owner}")
    original = getattr(owner, name)

    def wrapped(*arguments, **keywords):
        action(*arguments)
        return original(*arguments, **keywords)

    setattr(owner, name, wrapped)
