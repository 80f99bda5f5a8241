"""What `causalcheck verify` has found."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from causalcheck.reports.overview import EARLIER_RULES
from causalcheck.reports.schema import Report
from causalcheck.reports.summary import caveats, headline


@dataclass
class Verification:
    mismatches: list[str] = field(default_factory=list)
    stated: dict[str, list[str]] = field(default_factory=dict)
    """By what could not be checked, the claims or settings that rest on it."""
    rescored: int = 0
    made_again: int = 0

    def take_as_stated(self, what: str, where: str) -> None:
        if where not in self.stated.setdefault(what, []):
            self.stated[what].append(where)


def differences(
    said: Mapping[str, Any], found: Mapping[str, Any], source: str, only: Iterable[str] = ()
) -> Iterator[str]:
    """`source` ends the phrase "and ... gives"."""
    for name in only or {**said, **found}:
        if not same(said.get(name), found.get(name)):
            values = (f"{each.get(name)!s:.120}" for each in (said, found))
            yield "{} is {}, and {source} gives {}".format(name, *values, source=source)


def same(first: Any, second: Any) -> bool:
    """Another machine may sum in another order."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second, strict=True))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-7, abs_tol=1e-9)
    return bool(first == second)


def what_was_verified(report: Report, result: Verification, has_own_study: bool) -> Iterator[str]:
    """The lines for a report without a mismatch. The last says what the report comes to."""
    effects, verdicts = f"{len(report.effects):,} effects", f"{len(report.claims)} verdicts"
    rescored = f"{result.rescored:,} outputs were scored again."
    if report.has_earlier_rules:
        yield f"The estimates of {effects} follow from the evidence. {rescored}"
        yield from (caveat for caveat in caveats(report) if caveat != EARLIER_RULES)
        yield f"Its {verdicts} were made under earlier rules, and were not checked."
        return
    yield f"{effects} and {verdicts} follow from the study and the evidence. {rescored}"
    if result.made_again:
        yield f"The model gives the same {result.made_again:,} outputs, picked at random, again."
    unchecked = ["the wording of reasons and tables", "which features a group holds"]
    unchecked += ["that the study and its rows are yours (--study FILE)"] * (not has_own_study)
    unchecked += ["that the model gave the outputs (--rerun N)"] * (not result.made_again)
    yield f"Not checked: {'; '.join(unchecked)}."
    for what, places in result.stated.items():
        yield f"This is taken as stated: {what}, for"
        yield from (f"  {place}" for place in places)
    yield " ".join([f"{headline(report)}.", *caveats(report)])
