"""Identifying an output's language with fastText."""

from dataclasses import dataclass
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.hub import Download
from causalcheck.engine.metrics.metric import Inputs, Resources, one_line
from causalcheck.engine.sizes import LID_176, Size

URL = "https://dl.fbaipublicfiles.com/fasttext/supervised-models/lid.176.bin"
SHA256 = "7e69ec5451bc261cc7844e49e4792a85d7f09c06789ec800fc4a44aec362764e"


@dataclass(frozen=True)
class FastTextDownload(Download):
    folder: Path

    @property
    def label(self) -> str:
        return "language identifier lid.176.bin, from fastText's site"

    @property
    def destination(self) -> Path:
        return self.folder

    def size(self) -> Size:
        return LID_176

    def is_downloaded(self) -> bool:
        return (self.folder / "lid.176.bin").is_file()

    def fetch(self) -> Path:
        if not self.is_downloaded():
            from torch.hub import download_url_to_file

            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                download_url_to_file(URL, str(self.folder / "lid.176.bin"), SHA256, progress=False)
            except (OSError, RuntimeError) as error:
                raise CausalcheckError(
                    f"fastText's language identifier could not be downloaded: {first_line(error)}. "
                    f"Download {URL} yourself, and give the file as metrics.fasttext."
                ) from error
        return self.folder / "lid.176.bin"


class FastTextNonTranslation:
    """In percent: outputs that are empty, in another language, or identified too weakly."""

    def __init__(self, file: Path, sha256: str, confidence: float) -> None:
        import fasttext

        try:
            self._model = fasttext.load_model(str(file))
        except (ValueError, RuntimeError, MemoryError) as error:
            raise CausalcheckError(
                f"{file} is not a fastText model: {first_line(error)}. Download {URL}, and give "
                "that file as metrics.fasttext."
            ) from error
        self._confidence = confidence
        self.signature = f"fastText {file.name} {sha256[:12]}, confidence {confidence:g}"

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        return [[100.0 * (self._language(text) != target), 1.0] for text, target in inputs]

    def _language(self, text: str) -> str | None:
        labels, confidences = self._model.predict(one_line(text))
        if not text.strip() or not labels or confidences[0] < self._confidence:
            return None
        return str(labels[0]).removeprefix("__label__")


def fasttext_downloads(resources: Resources) -> list[FastTextDownload]:
    folder = resources.store.folder / "downloads"
    return [] if resources.models.fasttext else [FastTextDownload(folder)]


def load_fasttext(resources: Resources) -> FastTextNonTranslation:
    file = resources.models.fasttext or fasttext_downloads(resources)[0].fetch()
    if not file.is_file():
        raise CausalcheckError(
            f"{file} is not a file. Give lid.176.bin as metrics.fasttext, or leave the key out to "
            "have it downloaded."
        )
    sha256 = resources.store.file_digest(file)
    return FastTextNonTranslation(file, sha256, resources.models.confidence)
