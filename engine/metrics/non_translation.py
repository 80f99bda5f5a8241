"""The share of outputs that are not in the target language."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version

from lingua import Language, LanguageDetectorBuilder

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.metrics.metric import Inputs, one_line
from causalcheck.engine.stats.bootstrap import Array, mean
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit
from causalcheck.engine.study.examples import Example

LANGUAGES = {language.iso_code_639_1.name.lower(): language for language in Language.all()}


def lingua_languages(codes: Sequence[str]) -> list[Language]:
    if unknown := [code for code in codes if code not in LANGUAGES]:
        remedy = suggest(unknown[0], sorted(LANGUAGES))
        raise CausalcheckError(f"lingua cannot identify the language '{unknown[0]}'. {remedy}")
    return [LANGUAGES[code] for code in codes]


def untranslated(target: str = "the target language") -> Unit:
    """The unit of non-translation, given the target language's code."""
    name = LANGUAGES[target].name.title() if target in LANGUAGES else target
    ends = f"always answers in {name}", f"never answers in {name}"
    return Unit(PERCENTAGE_POINTS, (0, 100), *ends, score_in="% not translated")


class NonTranslation:
    """In percent. An output that is empty, or of no language, is a non-translation too."""

    name = "non_translation"
    unit = untranslated()

    def __init__(self, candidates: Iterable[str]) -> None:
        """`candidates` are the languages that lingua may answer with."""
        self._codes = sorted(set(candidates))
        self._languages = lingua_languages(self._codes)
        self.signature = f"lingua {version('lingua-language-detector')}, {'|'.join(self._codes)}"

    def inputs(self, output: str, example: Example) -> Inputs:
        return one_line(output), example.target_language

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        detector = LanguageDetectorBuilder.from_languages(*self._languages)
        found = detector.build().detect_languages_in_parallel_of([text for text, _ in inputs])
        return [
            [100.0 * (language != LANGUAGES[target]), 1.0]
            for language, (_, target) in zip(found, inputs, strict=True)
        ]

    def score(self, sums: Array) -> Array:
        return mean(sums)
