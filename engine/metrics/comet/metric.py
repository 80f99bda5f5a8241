"""COMET as a metric: the mean score, times 100."""

from importlib.metadata import version
from pathlib import Path

from causalcheck.engine.digest import digest
from causalcheck.engine.metrics.comet.checkpoint import comet_downloads, comet_files
from causalcheck.engine.metrics.comet.external import External
from causalcheck.engine.metrics.metric import Inputs, Metric, Resources, one_line
from causalcheck.engine.stats.units import Unit


class Comet:
    def __init__(self, resources: Resources) -> None:
        from causalcheck.engine.metrics.comet.regression import Regression
        from causalcheck.engine.model.hardware import Hardware

        models, hardware = resources.models, Hardware.choose(resources.device, "float32")
        files = comet_files(models.comet)
        if models.comet_environment:
            external = External(models.comet_environment, files[1], hardware.device_name)
            self._predict, versions = external.predict, external.versions
        else:
            label = "Scoring with COMET" if resources.show_progress else None
            self._predict = Regression(files, hardware, label).predict
            libraries = (f"{name} {version(name)}" for name in ("torch", "transformers"))
            versions = ", ".join(["in process", *libraries])
        content = digest([resources.store.file_digest(file) for file in files])
        self.signature = f"{Path(models.comet).name} {content[:12]}, {hardware.kind}, {versions}"

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        return [[100 * score, 1.0] for score in self._predict(inputs)]


COMET = Metric(
    "comet",
    Unit("COMET points"),  # a regression's output, which has no fixed range
    smallest_effect=1.0,
    inputs=lambda output, example: (example.source, one_line(output), example.reference),
    load=Comet,
    downloads=lambda resources: comet_downloads(resources.models.comet),
    is_stored=True,
)
