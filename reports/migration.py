"""Opening a report that has names and reasons where today's has fields."""

import json
import re
from contextlib import suppress
from typing import Any

DOSE = re.compile(r"×(-?[\d.]+) ?([^×]*?)(?: against unknown)?")
REMARKS = {
    "protocol": r"The conclusion depends on the protocol.*?\.",
    "sample size": r"A conclusive answer.*",
}


def with_fields(data: str | bytes) -> str | bytes:
    """What is malformed stays as it is, for the schema to name."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        report = json.loads(data)
        if earlier := [claim for claim in report["claims"] if "remarks" not in claim]:
            for claim in earlier:
                _migrate(claim, (report.get("plan") or {}).get("claims", {}).get(claim["id"], {}))
            return json.dumps(report)
    return data


def _migrate(claim: dict[str, Any], planned: dict[str, Any]) -> None:
    found = ((re.search(pattern, claim["reason"]), kind) for kind, pattern in REMARKS.items())
    claim["remarks"] = [{"text": match[0], "kind": kind} for match, kind in found if match]
    for table in claim.get("tables", ()) if claim["claim"] == "cross_lingual_leakage" else ():
        table["heading"] = "Leaked tokens"
    plans = planned.get("effects", ())
    compared = {each["name"] for each in plans if each["baseline"]["name"].endswith(": before")}
    for effect in [*claim["effects"], *plans]:
        name = re.sub(r", template \d+$", "", effect["name"])
        edit, _, against = (name, "", "before") if name in compared else name.partition(" against ")
        feature, _, condition = edit.rpartition(" ") if claim["setting"] is None else ("", "", edit)
        treatment: dict[str, Any] = {
            "condition": condition,
            "against": against or None,
            "feature": feature or None,
        }
        if (point := DOSE.fullmatch(name)) and not (effect.get("control") or effect.get("draws")):
            treatment |= {"dose": float(point[1]), "curve": point[2]}
        effect["treatment"] = treatment
