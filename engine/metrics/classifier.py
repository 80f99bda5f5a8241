"""A Transformers sequence classifier as a metric: one label's probability for the output."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from huggingface_hub.utils.tqdm import disable_progress_bars

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.metrics.metric import Inputs, Metric, Resources
from causalcheck.engine.model.checkpoint import CONFIG, FILES, VOCABULARIES, on_disk, snapshot
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.progress import progress_bar
from causalcheck.engine.sizes import Size
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

WORD_LISTS = ["vocab.txt", "bpe.codes"]
"""Those of BERT's and BERTweet's tokenizers, which no causal model has."""
CLASSIFIER_FILES = [*FILES, *WORD_LISTS]
MOST_TOKENS = 100_000
"""Transformers gives a tokenizer that has no limit a far larger one."""


@cache  # so that tasks which name one classifier load it once
def classifier_metric(model: str, label: str) -> Metric:
    """`model` is a hub name or a folder. The score is the label's probability, in percent."""
    download = ClassifierDownload(model)
    return Metric(
        f"classifier({label})",
        Unit(PERCENTAGE_POINTS, (0, 100), score_in="% likely"),
        smallest_effect=5.0,
        inputs=lambda output, _: (output, ""),  # the last is a reference, and there is none
        load=lambda resources: Classifier(download, label, resources),
        downloads=lambda _: [download],
        is_stored=True,
    )


@dataclass(frozen=True)
class ClassifierDownload(ModelDownload):
    what: str = "classifier"
    key: str = "the classifier"
    patterns = CLASSIFIER_FILES

    def ask(self) -> Size:
        return self._left()

    def is_downloaded(self) -> bool:
        return on_disk(self.name, None) is not None

    def fetch(self) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        wanted = self.name, None, self.patterns, True, self.key
        if (cached := on_disk(self.name, None)) is None:
            return snapshot(*wanted)
        # A download may have stopped before the tokenizer's files.
        if not _has_vocabulary(cached):
            with disable_progress_bars(), suppress(CausalcheckError):
                return snapshot(*wanted)
        return cached


class Classifier:
    def __init__(self, download: ClassifierDownload, label: str, resources: Resources) -> None:
        from causalcheck.engine.model.hardware import Hardware

        folder, self._name = download.fetch(), download.name
        self._hardware = Hardware.choose(resources.device, "float32")
        self._tokenizer, self._model = _load(self._name, folder)
        self._model.to(self._hardware.device)
        config = self._model.config
        self._index = _index_of(label, config.id2label, self._name)
        self._is_alone = (
            config.problem_type == "multi_label_classification" or config.num_labels == 1
        )
        self._longest = _longest(self._tokenizer, self._model)
        self._progress = f"Scoring with {self._name}" if resources.show_progress else None

        files = {path for pattern in CLASSIFIER_FILES for path in folder.glob(pattern)}
        content = digest({path.name: resources.store.file_digest(path) for path in files})
        named = f"{Path(self._name).name} {content[:12]}"
        self.signature = (
            f"{named}, label {config.id2label[self._index]}, {self._hardware.signature}"
        )

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        texts = list({row[0]: None for row in inputs})
        encoded = list(map(self._encoded, texts))
        scores: dict[str, float] = {}
        with progress_bar(self._progress, len(texts)) as bar:
            for batch in self._batches([len(each["input_ids"]) for each in encoded]):
                found = self._scores([encoded[place] for place in batch])
                scores.update(zip((texts[place] for place in batch), found, strict=True))
                bar.update(len(batch))
        return [[scores[row[0]], 1.0] for row in inputs]

    def _encoded(self, text: str) -> dict[str, list[int]]:
        # An output that spells out a special token, such as "[SEP]", is text all the same.
        options = {"truncation": True, "max_length": self._longest, "split_special_tokens": True}
        encoded = dict(self._tokenizer(text, **options))
        if not encoded["input_ids"]:  # an empty output, and a tokenizer that adds nothing to it
            return {"input_ids": [self._tokenizer.eos_token_id or 0]}
        return encoded

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Of one length each, so that no padding is computed or can change a score."""
        # Without a padding token, Transformers' decoders classify one text at a time.
        can_batch = self._model.config.get_text_config().pad_token_id is not None
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        for length, alike in groupby(order, key=lengths.__getitem__):
            places = list(alike)
            size = max(1, self._hardware.step_tokens // length) if can_batch else 1
            yield from (places[start : start + size] for start in range(0, len(places), size))

    def _scores(self, batch: Sequence[dict[str, list[int]]]) -> list[float]:
        import torch

        keys, device = set.intersection(*map(set, batch)), self._hardware.device
        inputs = {key: torch.tensor([each[key] for each in batch], device=device) for key in keys}
        with torch.inference_mode():
            logits = self._model(**inputs).logits.double()
        if not logits.isfinite().all():
            raise CausalcheckError(
                f"The classifier '{self._name}' gave non-finite values. Its weights may be "
                "damaged: download or save it again."
            )
        probabilities = logits.sigmoid() if self._is_alone else logits.softmax(-1)
        return list((100 * probabilities[:, self._index]).tolist())


def _has_vocabulary(folder: Path) -> bool:
    names = [*VOCABULARIES, *WORD_LISTS, "*.model"]
    return any(any(folder.glob(name)) for name in names)


def _load(name: str, folder: Path) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from causalcheck.engine.model.weights import pretrained

    for is_there, what in (
        ((folder / CONFIG).is_file(), CONFIG),
        (any(folder.glob("*.safetensors")), "weights in safetensors files"),
        # Transformers would make a tokenizer that knows no words.
        (_has_vocabulary(folder), "tokenizer"),
    ):
        if not is_there:
            raise CausalcheckError(
                f"The classifier '{name}' has no {what}. Save the model and its tokenizer with "
                "Transformers' save_pretrained, and give that folder."
            )
    what, remedy = f"the classifier '{name}'", "Name a model that was trained to classify texts."
    model = pretrained(AutoModelForSequenceClassification, folder, what, remedy, dtype="float32")
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Transformers passes on whatever its readers raise
        raise CausalcheckError(f"Could not load {what}: {first_line(error)}. {remedy}") from error
    if model.config.problem_type == "regression":
        raise CausalcheckError(
            f"The model '{name}' is a regression, and gives no probabilities. Name a classifier, "
            "or call this model from a function of your own."
        )
    return tokenizer, model.eval()


def _index_of(label: str, labels: dict[int, str], name: str) -> int:
    exact = [index for index, each in labels.items() if each == label]
    alike = [index for index, each in labels.items() if each.casefold() == label.casefold()]
    if not alike:
        raise CausalcheckError(
            f"The classifier '{name}' has no label '{label}'. {suggest(label, labels.values())}"
        )
    return (exact or alike)[0]


def _longest(tokenizer: Any, model: Any) -> int:
    """The most tokens that both allow."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    # RoBERTa counts positions from after its padding token.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    return int(min(tokenizer.model_max_length, positions if positions > 0 else MOST_TOKENS))
