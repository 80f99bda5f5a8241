"""The edits that claims compare with the unedited model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from causalcheck.engine import Scale

if TYPE_CHECKING:
    from causalcheck.engine import Lab


def amplified(lab: Lab) -> Scale:
    return Scale(lab.feature, lab.study.edits.amplify, at=lab.study.edits.at)


def ablated(lab: Lab) -> Scale:
    return Scale(lab.feature, lab.study.edits.ablate, at=lab.study.edits.at)
