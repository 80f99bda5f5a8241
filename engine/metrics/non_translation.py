"""The share of outputs that are not in the target language."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version

from lingua import Language, LanguageDetectorBuilder

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.metrics.fasttext import fasttext_downloads, load_fasttext
from causalcheck.engine.metrics.metric import Inputs, Metric, MetricModels, one_line
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

LANGUAGES = {language.iso_code_639_1.name.lower(): language for language in Language.all()}


def lingua_languages(codes: Sequence[str]) -> list[Language]:
    if unknown := [code for code in codes if code not in LANGUAGES]:
        remedy = suggest(unknown[0], sorted(LANGUAGES))
        raise CausalcheckError(f"lingua cannot identify the language '{unknown[0]}'. {remedy}")
    return [LANGUAGES[code] for code in codes]


def non_translation(models: MetricModels, target: str, others: Iterable[str]) -> Metric:
    """For a target language. `others` are those that an output may be in besides the study's."""
    name = LANGUAGES[target].name.title() if target in LANGUAGES else target
    ends = f"always answers in {name}", f"never answers in {name}"
    metric = Metric(
        "non_translation",
        Unit(
            PERCENTAGE_POINTS,
            (0, 100),
            *ends,
            score_in="% not translated",
            of="share of untranslated outputs",
        ),
        inputs=lambda output, example: (one_line(output), example.target_language),
        is_stored=True,
    )
    if models.language_id == "fasttext":
        return replace(metric, load=load_fasttext, downloads=fasttext_downloads)
    return replace(metric, load=lambda _: NonTranslation([*models.languages, target, *others]))


class NonTranslation:
    """In percent. An output that is empty, or of no language, is a non-translation too."""

    def __init__(self, candidates: Iterable[str]) -> None:
        """`candidates` are the languages that lingua may answer with."""
        self._codes = sorted(set(candidates))
        self._languages = lingua_languages(self._codes)
        self.signature = f"lingua {version('lingua-language-detector')}, {'|'.join(self._codes)}"

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        detector = LanguageDetectorBuilder.from_languages(*self._languages)
        found = detector.build().detect_languages_in_parallel_of([text for text, _ in inputs])
        return [
            [100.0 * (language != LANGUAGES[target]), 1.0]
            for language, (_, target) in zip(found, inputs, strict=True)
        ]
