"""Which tokens leave a prompt's script or language."""

import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from lingua import LanguageDetectorBuilder
from numpy.typing import NDArray

from causalcheck.engine.metrics.non_translation import lingua_languages

KINDS = ("other script", "other language", "byte fragment", "no language")
"""Of a token that is not in the prompt's language. The first two are leakage."""
OWN = len(KINDS)
FEWEST_LETTERS = 3
IMPLAUSIBLE = 0.1
"""A word is foreign if the prompt's language is under this share as likely as the likeliest."""


@dataclass(frozen=True)
class Vocabulary:
    texts: Sequence[str]
    languages: Sequence[str]
    confidence: NDArray[np.float32]
    """lingua's, for each token alone: [tokens, languages]."""

    @classmethod
    def identify(cls, texts: Sequence[str], languages: Sequence[str]) -> Self:
        known = lingua_languages(languages)
        detector = LanguageDetectorBuilder.from_languages(*known).build()
        words = [_letters(text).lower() for text in texts]
        distinct = {word: place for place, word in enumerate(dict.fromkeys(words))}
        confidence = np.zeros((len(distinct), len(known)), np.float32)
        found = detector.compute_language_confidence_values_in_parallel(list(distinct))
        for place, values in enumerate(found):
            for value in values:
                confidence[place, known.index(value.language)] = value.value
        return cls(texts, languages, confidence[[distinct[word] for word in words]])

    def confidence_bytes(self) -> bytes:
        np.save(file := io.BytesIO(), self.confidence)
        return file.getvalue()

    def shown(self, token: int) -> str:
        """Right-to-left text is isolated, or it would reorder the numbers beside it."""
        text = self.texts[token].strip() or repr(self.texts[token])
        is_right_to_left = {"R", "AL"} & set(map(unicodedata.bidirectional, text))
        return f"\u2068{text}\u2069" if is_right_to_left else text

    def language_of(self, token: int) -> str:
        best = self.confidence[token].argmax()
        return self.languages[best] if self.confidence[token, best] > 0 else "?"

    def kinds(self, language: str, scripts: Iterable[str]) -> NDArray[np.int64]:
        """Each token's place in KINDS, or OWN."""
        own = self.confidence.max(1)  # a language that lingua lacks leaks by its script alone
        if language in self.languages:
            own = self.confidence[:, self.languages.index(language)]
        foreign, scripts = own < IMPLAUSIBLE * self.confidence.max(1), set(scripts)

        def kind(text: str, is_foreign: bool) -> int:
            letters = _letters(text)
            if "\ufffd" in text:
                return KINDS.index("byte fragment")
            if not letters:
                return KINDS.index("no language")
            if not scripts.issuperset(map(_script, letters)):
                return KINDS.index("other script")
            # Names, and a letter or two, belong to any language of their script.
            is_word = len(letters) >= FEWEST_LETTERS and not letters[0].isupper()
            return KINDS.index("other language") if is_foreign and is_word else OWN

        return np.array(list(map(kind, self.texts, foreign, strict=True)))


def scripts_of(texts: Iterable[str]) -> list[str]:
    """The scripts of a language's prompts, but for the odd foreign name."""
    counts = Counter(_script(letter) for text in texts for letter in _letters(text))
    return sorted(script for script, count in counts.items() if count >= 0.05 * counts.total())


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text)))


def _script(letter: str) -> str:
    """The first word of a letter's name: LATIN, ARABIC, CJK. Both kana go with CJK."""
    name = unicodedata.name(letter, "?").replace("-", " ").split()[0]
    return "CJK" if name in ("HIRAGANA", "KATAKANA", "IDEOGRAPHIC") else name
