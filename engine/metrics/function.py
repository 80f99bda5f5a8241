"""A metric that is a user's plain function of an output and its reference."""

import math
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

from causalcheck.engine.digest import digest, file_digest
from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.metrics.metric import Inputs, Metric, Resources
from causalcheck.engine.stats.effect import UNBOUNDED, Bounds
from causalcheck.engine.stats.units import Unit
from causalcheck.engine.store import Store


def function_metric(
    address: str,
    unit: str | None,
    bounds: Bounds | None,
    batch: bool = False,
    depends_on: Sequence[Path] | None = None,
) -> Metric:
    """`address` is `file.py:function` or `package.module:function`.

    Its scores are stored only if the user has said what else they depend on.
    """
    name = f"{address.rpartition(':')[2]}()"  # with its brackets, it is no other metric's name
    metric = Metric(
        name, Unit(unit or f"on {name}", bounds or UNBOUNDED), is_stored=depends_on is not None
    )

    def load(resources: Resources) -> Function:
        function = Function(address, metric, batch)
        if depends_on is not None:
            function.signature += (
                f", with {_contents(depends_on, function.folder, resources.store)[:12]}"
            )
        return function

    return replace(metric, load=load)


def _contents(paths: Sequence[Path], folder: Path | None, store: Store) -> str:
    """Of those files and folders, and of the modules that the function may yet import."""
    for missing in (path for path in paths if not path.exists()):
        raise CausalcheckError(f"{missing} is in a task's depends_on, and does not exist.")
    files = [
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    ]
    files += sorted(folder.glob("*.py")) if folder else []
    return digest([store.file_digest(file) for file in files if file.is_file()])


class Function:
    def __init__(self, address: str, metric: Metric, takes_a_batch: bool) -> None:
        place, _, name = address.rpartition(":")
        self.folder = Path(place).parent if place.endswith(".py") else None
        self._beside, self._takes_a_batch = _Neighbours(self.folder), takes_a_batch
        try:
            with self._beside.importable():
                names = runpy.run_path(place) if self._beside.folder else vars(resolve_name(place))
        except Exception as error:  # the user's module may raise anything
            raise CausalcheckError(
                f"Cannot load the metric's module {place}: {first_line(error)}. Correct it, or "
                "the task's metric."
            ) from error
        if not callable(names.get(name)):
            functions = [key for key, value in names.items() if callable(value)]
            raise CausalcheckError(f"{place} has no function '{name}'. {suggest(name, functions)}")
        self._function: Callable[..., Any] = names[name]
        file = Path(names["__file__"])
        self.name, self.unit = metric.name, metric.unit
        self.signature = f"{file.name} {self._beside.code(file)[:12]}"

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        """True and False stay as they are, since they show the metric's range."""
        with self._beside.importable():
            if not self._takes_a_batch:
                return [[self._checked(self._function(*row), row[0]), True] for row in inputs]
            outputs, references = map(list, zip(*inputs, strict=True))
            values = self._function(outputs, references)
        if not hasattr(values, "__len__") or len(values) != len(outputs):
            raise CausalcheckError(
                f"The metric {self.name} gave {values!r:.60} for {len(outputs)} outputs. "
                "Make it return a list with a number for each."
            )
        return [[self._checked(*each), True] for each in zip(values, outputs, strict=True)]

    def _checked(self, value: Any, output: str) -> float:
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise CausalcheckError(
                f"The metric {self.name} gave {value!r} for the output {output[:60]!r}. "
                "Make it return a finite number for every output."
            )
        low, high = self.unit.bounds
        if (low is not None and value < low) or (high is not None and value > high):
            raise CausalcheckError(
                f"The metric {self.name} gave {value!r} for the output {output[:60]!r}, which is "
                "outside the task's bounds. Correct the metric or the bounds."
            )
        return bool(value) if isinstance(value, bool | np.bool_) else float(value)


class _Neighbours:
    """The modules beside a metric's file. They are its own, and no other import sees them."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self._modules = folder, dict[str, ModuleType]()

    @contextmanager
    def importable(self) -> Iterator[None]:
        if self.folder is None:
            yield
            return
        others, writes_bytecode = sys.modules.keys() - self._modules.keys(), sys.dont_write_bytecode
        sys.modules.update(
            {name: m for name, m in self._modules.items() if name not in sys.modules}
        )
        sys.path.insert(0, str(self.folder))
        sys.dont_write_bytecode = True  # which goes by the second, and could replay an edited file
        try:
            yield
        finally:
            sys.path.remove(str(self.folder))
            sys.dont_write_bytecode = writes_bytecode
            for name in sys.modules.keys() - others:
                if self._holds(name, sys.modules[name]):
                    self._modules[name] = sys.modules.pop(name)

    def code(self, file: Path) -> str:
        """A hash of the file, and of the neighbours that it imported."""
        files = sorted(Path(m.__file__) for m in self._modules.values() if m.__file__)
        return digest(list(map(file_digest, [file, *files]))) if files else file_digest(file)

    def _holds(self, name: str, module: ModuleType) -> bool:
        assert self.folder is not None
        top, file = self.folder / name.partition(".")[0], getattr(module, "__file__", None)
        return isinstance(file, str) and top in (Path(file).with_suffix(""), *Path(file).parents)
