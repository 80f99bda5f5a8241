"""Picks smol's feature again and writes feature.json: `python claims/studies/smol/pick.py`."""

from pathlib import Path

from causalcheck.engine import Lab, load_study
from causalcheck.engine.papers.translation.paper import TranslationPaper

if __name__ == "__main__":
    # fp32 is the reference arithmetic. Half precision rounds differently on each kind of device.
    study = load_study("smol", ["model.dtype=float32", "selection.shipped=none"])
    selector = Lab(study, show_progress=True).paper(TranslationPaper).picker()
    assert selector is not None
    Path(__file__).with_name("feature.json").write_text(selector.to_ship(), encoding="utf-8")
