"""What changed from one run to another."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from causalcheck.engine.stats.finding import Finding
from causalcheck.engine.stats.units import in_unit
from causalcheck.reports.drift import Drift, Influences, drifts
from causalcheck.reports.evidence import Examples
from causalcheck.reports.merge import flattened
from causalcheck.reports.schema import ClaimResult, Report
from causalcheck.reports.summary import number


@dataclass(frozen=True)
class Change:
    kind: str
    text: str
    is_regression: bool = False


def changes(
    before: Report, after: Report, examples: tuple[Examples, Examples] | None = None
) -> list[Change]:
    """Without both tables of examples, the runs count as independent and baselines go unwatched."""
    old, new = ({claim.id: claim for claim in report.claims} for report in (before, after))
    left_out = {claim.id for claim in after.not_run if not claim.selected}
    found, pairs = [], list[tuple[Finding, Finding]]()
    for id_ in old | new:
        if id_ not in old:
            found.append(Change("new", f"{id_}: {new[id_].verdict}", new[id_].verdict == "error"))
        elif id_ not in new:
            found.append(
                Change("not judged", f"{id_}: was {old[id_].verdict}", id_ not in left_out)
            )
        else:
            was, now = old[id_].verdict, new[id_].verdict
            if was != now:
                is_worse = was == "supported" or now == "error"
                found.append(Change("verdict", f"{id_}: {was} to {now}", is_worse))
            pairs += _same_effects(old[id_], new[id_])
    then, later = map(Influences, examples) if examples else (None, None)
    found += [Change("drift", _described(move), True) for move in drifts(pairs, then, later)]
    first, second = _origin(before), _origin(after)
    return found + [
        Change("provenance", f"{key}: {first.get(key)} to {second.get(key)}")
        for key in first | second
        if first.get(key) != second.get(key)
    ]


def _same_effects(old: ClaimResult, new: ClaimResult) -> Iterator[tuple[Finding, Finding]]:
    earlier = {_key(effect): effect for effect in old.effects}
    return ((earlier[_key(effect)], effect) for effect in new.effects if _key(effect) in earlier)


def _described(move: Drift) -> str:
    effect, sign = move.effect, "" if move.of_baseline else "+"
    what = (
        f"{'the baseline of ' * move.of_baseline}{effect.name} ({effect.setting}, {effect.metric})"
    )
    before, after = (number(value, effect, sign) for value in (move.before, move.after))
    rows = "on the same rows" if move.is_paired else "as independent samples"
    error = number(move.se, effect, sign="")
    return (
        f"{what} moved from {before} to {in_unit(after, effect)} (standard error {error}, {rows})"
    )


def _key(effect: Finding) -> tuple[str | None, str, str]:
    return effect.setting, effect.name, effect.metric


def _origin(report: Report) -> dict[str, Any]:
    origin = asdict(report.provenance) if report.provenance else {}
    for each in [origin, *origin.get("models", {}).values()]:
        for name in ("trained_transcoders", "search"):  # a hash speaks for each
            each.pop(name, None)
        if feature := each.get("feature"):
            each["feature"] = {key: feature[key] for key in ("name", "layer", "sha256")}
    signatures = {effect.metric: effect.metric_signature for effect in report.effects}
    return dict(
        flattened(origin | {"metric": signatures, "study": report.study, "schema": report.schema})
    )
