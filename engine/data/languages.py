"""The ways in which files and headers name a language."""

import re

from lingua import Language

CODES = {"cmn": "zh", "arb": "ar", "chi": "zh", "fre": "fr", "ger": "de"} | {
    name.lower(): language.iso_code_639_1.name.lower()
    for language in Language.all()
    for name in (language.name, language.iso_code_639_3.name, language.iso_code_639_1.name)
}
"""From an English name, or a code of two or three letters, to the two-letter code."""
FILE_TYPES = {"csv", "tsv", "txt", "md", "py", "gz", "xz", "bz2", "zip", "tar", "bak", "log", "xml"}


def column_key(name: str) -> str:
    return re.sub(r"[-\s]", "_", name.strip().lower())


def language_of(name: str) -> str | None:
    """The tag, such as `zh` or `zh_cn`. Any short word may be the code of some language."""
    base, mark, region = column_key(name).partition("_")
    tag = CODES.get(base, base) + mark + region
    is_tag = re.fullmatch(r"[a-z]{2,3}(_[a-z0-9]{2,4})*", tag) and tag not in FILE_TYPES
    return tag if is_tag else None


def is_known(tag: str) -> bool:
    return tag.partition("_")[0] in CODES
