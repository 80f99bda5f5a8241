"""Runs in unbabel-comet's environment, where causalcheck is not installed."""

import json
import sys
from importlib.metadata import version
from pathlib import Path


def main() -> None:
    from comet import load_from_checkpoint

    request = json.load(sys.stdin)
    model = load_from_checkpoint(request["checkpoint"])
    rows = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in request["rows"]]
    kind, _, index = request["device"].partition(":")
    device = {"gpus": 1, "devices": [int(index or 0)]} if kind == "cuda" else {"gpus": 0}
    answer = {
        "scores": model.predict(rows, progress_bar=False, **device).scores if rows else [],
        "versions": ", ".join(f"{n} {version(n)}" for n in ("unbabel-comet", "torch")),
    }
    Path(sys.argv[1]).write_text(json.dumps(answer))


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # the caller quotes the last line
        sys.exit(f"{type(error).__name__}: {error}".partition("\n")[0])
