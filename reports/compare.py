"""What changed from one run to another."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from causalcheck.engine.stats.finding import Finding
from causalcheck.reports.merge import flattened
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.summary import number

NOISE = 1.96
"""Standard errors of the difference, as if the runs were independent. Shared rows only help."""


@dataclass(frozen=True)
class Change:
    kind: str
    text: str
    is_regression: bool = False


def changes(before: Report, after: Report) -> list[Change]:
    old, new = ({claim.id: claim for claim in report.claims} for report in (before, after))
    left_out = {claim.id for claim in after.not_run if not claim.selected}
    found = []
    for id_ in old | new:
        if id_ not in old:
            found.append(Change("new", f"{id_}: {new[id_].verdict}", new[id_].verdict == "error"))
        elif id_ not in new:
            found.append(
                Change("not judged", f"{id_}: was {old[id_].verdict}", id_ not in left_out)
            )
        else:
            found += _of_claim(old[id_], new[id_])
    first, second = _origin(before), _origin(after)
    return found + [
        Change("provenance", f"{key}: {first.get(key)} to {second.get(key)}")
        for key in first | second
        if first.get(key) != second.get(key)
    ]


def _of_claim(old: ClaimResult, new: ClaimResult) -> Iterator[Change]:
    if old.verdict != new.verdict:
        is_worse = old.verdict == "supported" or new.verdict == "error"
        yield Change("verdict", f"{new.id}: {old.verdict} to {new.verdict}", is_worse)
    earlier = {_key(effect): effect for effect in old.effects}
    for effect in new.effects:
        if (was := earlier.get(_key(effect))) is None:
            continue
        noise = NOISE * math.hypot(was.se, effect.se)
        if abs(effect.estimate - was.estimate) > noise + 1e-9:
            yield Change(
                "drift",
                f"{new.id}: {effect.name} ({effect.setting}, {effect.metric}) moved from "
                f"{number(was.estimate, was)} to {number(effect.estimate, effect)}; noise allows "
                f"{number(noise, effect, sign='')}",
                is_regression=True,
            )


def _key(effect: Finding) -> tuple[str | None, str, str]:
    return effect.setting, effect.name, effect.metric


def _origin(report: Report) -> dict[str, Any]:
    origin = asdict(report.provenance) if report.provenance else {}
    origin.pop("trained_transcoders", None)  # their hash speaks for them
    if feature := origin.get("feature"):
        origin["feature"] = {key: feature[key] for key in ("name", "layer", "sha256")}
    signatures = {effect.metric: effect.metric_signature for effect in report.effects}
    return dict(flattened(origin | {"metric": signatures, "study": report.study}))
