"""Joining the parts of one run, from workers or from shards."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.lab.study import Study
from causalcheck.engine.sections import Place
from causalcheck.engine.study.load import place_keys, places
from causalcheck.reports.plan import RunPlan
from causalcheck.reports.schema import ClaimResult, NotRun, Provenance, Report, Work

OF_THE_HOST = ["model.device", "model.cache_gb", "model.recheck"]
OF_THE_HOST += [key.replace("model.", "models.*.") for key in OF_THE_HOST]


def merged(first: Report, second: Report) -> Report:
    """Refuses parts that are not of one experiment."""
    if found := conflicts(first, second):
        raise CausalcheckError(
            f"The results are of different experiments: they differ in {', '.join(found)}. "
            "Run every part with the same study, files and release."
        )
    claims = {claim.id: claim for claim in second.claims + first.claims}
    # A measurement outranks another worker's failure to start.
    claims |= {claim.id: claim for claim in second.claims if claim.verdict != "error"}
    waiting = sorted(first.not_run + second.not_run, key=lambda claim: claim.selected)
    not_run = {claim.id: claim for claim in waiting if claim.id not in claims}
    is_unexplained = any(part.partial and not part.not_run for part in (first, second))

    # The study's settings in their order, then other tasks, then the claims that span settings.
    place = {name: index for index, name in enumerate(first.study["settings"])}

    def order(claim: ClaimResult | NotRun) -> tuple[int, bool, str, int, str]:
        setting, declared = (
            claim.setting or "",
            first.study["claims"]["declared"].index(claim.claim),
        )
        return place.get(setting, len(place)), not setting, setting, declared, claim.id

    return replace(
        first,
        partial=is_unexplained or any(claim.selected for claim in not_run.values()),
        claims=sorted(claims.values(), key=order),
        not_run=sorted(not_run.values(), key=order),
        plan=_plan(first, second, claims),
        work=_work(first.work, second.work),
        provenance=_provenance(first.provenance, second.provenance),
    )


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def conflicts(first: Report, second: Report) -> list[str]:
    a, b = design_of(first.study), design_of(second.study)
    found = [f"the study's {key}" for key in sorted(a | b) if a.get(key) != b.get(key)]
    found += ["the rules of their verdicts"] * (first.schema != second.schema)
    a, b = _contents(first.provenance), _contents(second.provenance)
    return found + [key for key in a if a[key] and b.get(key) and a[key] != b[key]]


def design_of(study: dict[str, Any]) -> dict[str, Any]:
    """The study without its paths, which differ between hosts. Hashes speak for those."""
    study = deepcopy(study)
    for dotted, kind in {**place_keys(Study), **dict.fromkeys(OF_THE_HOST)}.items():
        for table, name in places(study, dotted):
            is_function = kind is Place.FUNCTION and table[name]
            table[name] = table[name].rpartition(":")[2] if is_function else None
    return dict(flattened(study))


def _contents(origin: Provenance | None) -> dict[str, Any]:
    if origin is None:
        return {}
    return {
        "the model's files": origin.model_sha256,
        "the feature's vectors": origin.feature and origin.feature.sha256,
        "the transcoders": origin.transcoders_sha256,
        "the dtype": origin.dtype,
        "the engine's code": origin.engine_sha256,
        **{f"the data of {name}": sha256 for name, sha256 in origin.data.items()},
        **{f"the metric of {tasks}": code for tasks, code in origin.metrics.items()},
        **origin.dictionaries,
        **{
            f"{what} of {model}": value
            for model, each in origin.models.items()
            for what, value in _contents(each).items()
        },
    }


def _plan(first: Report, second: Report, claims: Mapping[str, ClaimResult]) -> RunPlan | None:
    """Each claim's entry comes from the part whose result stands."""
    if first.plan is None or second.plan is None:
        return None
    planned = second.plan.claims | first.plan.claims
    planned |= {c.id: second.plan.claims[c.id] for c in second.claims if claims[c.id] is c}
    names_files = first.plan.names_files and second.plan.names_files
    return replace(first.plan, claims=dict(sorted(planned.items())), names_files=names_files)


def _provenance(first: Provenance | None, second: Provenance | None) -> Provenance | None:
    if first is None or second is None or first == second:
        return first or second
    data, versions = first.data | second.data, first.versions | second.versions
    return replace(
        first,
        data=data,
        data_sha256=digest(data) if data else first.data_sha256,
        dictionaries=first.dictionaries | second.dictionaries,
        metrics=first.metrics | second.metrics,
        device=_both(first.device, second.device),
        system=_both(first.system, second.system),
        versions={name: _both(first.versions.get(name), last) for name, last in versions.items()},
        feature=first.feature or second.feature,
        search=first.search or second.search,
        models={
            name: _provenance(first.models.get(name), second.models.get(name)) or last
            for name, last in (first.models | second.models).items()
        },
        transcoders_sha256=first.transcoders_sha256 or second.transcoders_sha256,
        trained_transcoders=first.trained_transcoders or second.trained_transcoders,
    )


def _both(*texts: str | None) -> str:
    return "; ".join({part: None for text in texts if text for part in text.split("; ")})


def _work(first: Work, second: Work) -> Work:
    return Work(
        first.generated_tokens + second.generated_tokens,
        max(first.largest_batch, second.largest_batch),
        max(first.cache_bytes, second.cache_bytes),
        first.rechecked + second.rechecked,
        first.changed_on_recheck + second.changed_on_recheck,
    )
