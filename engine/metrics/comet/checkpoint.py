"""Finding a COMET checkpoint's files."""

from pathlib import Path

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.hub import HubFiles

FILES = ("hparams.yaml", "checkpoints/model.ckpt")


def comet_downloads(name: str) -> list[HubFiles]:
    return [] if Path(name).is_dir() else [HubFiles("COMET model", name, FILES, "metrics.comet")]


def comet_files(name: str) -> list[Path]:
    """The settings and the weights, from a folder or the hub."""
    for hub in comet_downloads(name):
        return hub.fetch()
    if missing := [file for file in FILES if not Path(name, file).is_file()]:
        raise CausalcheckError(
            f"The COMET model {name} has no {missing[0]}. Give metrics.comet a folder that holds "
            f"{' and '.join(FILES)}."
        )
    return [Path(name, file) for file in FILES]
