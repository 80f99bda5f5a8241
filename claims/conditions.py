"""The edits that claims compare with the unedited model."""

from causalcheck.engine import Condition, Lab, Scale


def amplified(lab: Lab) -> Scale:
    return Scale(lab.feature, lab.study.edits.amplify, at=lab.study.edits.at)


def ablated(lab: Lab) -> Scale:
    return Scale(lab.feature, lab.study.edits.ablate, at=lab.study.edits.at)


def amplified_elsewhere(lab: Lab) -> Scale:
    return _at_the_other_position(amplified(lab))


def ablated_elsewhere(lab: Lab) -> Scale:
    return _at_the_other_position(ablated(lab))


def dosed(factor: float) -> Condition:
    def scaled(lab: Lab) -> Scale:
        return Scale(lab.feature, factor, at=lab.study.edits.at)

    return Condition(f"×{factor:g}", scaled, dose=factor)


def _at_the_other_position(edit: Scale) -> Scale:
    """The paper's text edits the last prompt token, and the code that it builds on, every step."""
    at_last = edit.at == "last_prompt_token"
    return Scale(edit.feature, edit.value, at="every_step" if at_last else "last_prompt_token")
