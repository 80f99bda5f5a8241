"""A local language model as a metric: how likely it finds the first of two answers."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Formatter

from causalcheck.engine.data.example import Example
from causalcheck.engine.data.joining import as_continuation
from causalcheck.engine.digest import digest, source_digest
from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.metrics.metric import Inputs, Metric, Resources
from causalcheck.engine.model.chat import Chat
from causalcheck.engine.model.checkpoint import checkpoint_files
from causalcheck.engine.model.download import ModelDownload
from causalcheck.engine.stats.units import PERCENTAGE_POINTS, Unit

FIELDS = "output", "prompt", "reference"
"""Those of a question, in the order of a row's inputs."""
JUDGE_CODE = "model/*.py", "padding.py", "data/joining.py"


def judge_metric(model: str, question: str, answers: Sequence[str] = ("Yes", "No")) -> Metric:
    """The score is P(first answer) / (P(first) + P(second)) after `question`, in percent.

    `question` is a template with {output}, and with {prompt} and {reference} if it needs them.
    """
    pair = () if isinstance(answers, str) else tuple(answers)
    if (
        len(pair) != 2
        or not all(isinstance(a, str) and a.strip() for a in pair)
        or pair[0] == pair[1]
    ):
        raise CausalcheckError(
            f"The judge's answers are {answers!r:.60}. Give two different texts, such as "
            "['Yes', 'No']."
        )
    return _metric(model, question, pair)


@cache  # so that tasks which name one judge load it once
def _metric(model: str, question: str, answers: tuple[str, ...]) -> Metric:
    used, download = _fields_of(question), ModelDownload(model, None, "judge", "the judge")

    def inputs(output: str, example: Example) -> Inputs:
        """Blank where the question does not look, so that equal outputs are judged once."""
        texts = output, example.prompt, example.reference
        return tuple(text if name in used else "" for name, text in zip(FIELDS, texts, strict=True))

    return Metric(
        f"judge({answers[0].strip()})",
        Unit(PERCENTAGE_POINTS, (0, 100), score_in="% likely"),
        smallest_effect=5.0,
        inputs=inputs,
        load=lambda resources: LocalJudge(download, question, answers, resources),
        downloads=lambda _: [download],
        is_stored=True,
    )


class LocalJudge:
    def __init__(
        self, download: ModelDownload, question: str, answers: Sequence[str], resources: Resources
    ) -> None:
        from causalcheck.engine.model.hardware import Hardware
        from causalcheck.engine.model.model import Model

        folder, self._name = download.fetch(), download.name
        self._question, self._answers = question, answers
        dtype = "auto" if Hardware.choose(resources.device).is_gpu else "float32"
        hardware = Hardware.choose(resources.device, dtype)
        self._model = Model(folder, hardware)
        self._chat: bool | Chat = False
        if template := self._model.tokenizer.template:
            # A model that may think first would give neither answer here.
            thinks = "enable_thinking" in template.options()
            self._chat = Chat(options={"enable_thinking": False} if thinks else {})
        self._progress = f"Judging with {self._name}" if resources.show_progress else None
        asked = digest(question, answers, source_digest(*JUDGE_CODE))[:12]
        options = f"{answers[0]!r} against {answers[1]!r}, question and engine {asked}"
        files = checkpoint_files(folder)
        content = digest({path.name: resources.store.file_digest(path) for path in files})
        self.signature = f"{Path(self._name).name} {content[:12]}, {options}, {hardware.signature}"

    def statistics(self, inputs: list[Inputs]) -> list[list[float]]:
        questions = list(map(self._asked, inputs))
        distinct = list(dict.fromkeys(questions))
        first, second = (
            [answer if self._chat else as_continuation(each, answer) for each in distinct]
            for answer in self._answers
        )
        try:
            [leads] = self._model.logit_difference(
                distinct, first, second, chat=self._chat, progress=self._progress
            )
        except CausalcheckError as error:
            raise CausalcheckError(
                f"The judge '{self._name}' cannot score an output. {error}"
            ) from error
        lead_of = dict(zip(distinct, leads, strict=True))
        # The logistic function, in a form that cannot overflow.
        return [[50 * (1 + math.tanh(lead_of[each] / 2)), 1.0] for each in questions]

    def _asked(self, row: Inputs) -> str:
        """An output can neither fill a field nor end the user's turn."""
        texts = map(self._model.tokenizer.defused, row)
        return self._question.format_map(dict(zip(FIELDS, texts, strict=True)))


def _fields_of(question: str) -> set[str]:
    remedy = "Put a field's plain name in braces, and double any other brace."
    try:
        fields = [part[1:] for part in Formatter().parse(question) if part[1] is not None]
    except ValueError as error:
        raise CausalcheckError(
            f"The judge's question cannot be read: {first_line(error)}. {remedy}"
        ) from None
    for name, style, conversion in fields:
        if not name or style or conversion:
            raise CausalcheckError(f"The judge's question has braces that name no field. {remedy}")
        if name not in FIELDS:
            raise CausalcheckError(
                f"The judge's question has the unknown field '{name}'. {suggest(name, FIELDS)}"
            )
    names = {str(name) for name, _, _ in fields}
    if "output" not in names:
        raise CausalcheckError(
            "The judge's question lacks {output}, so it would judge every output alike. Add it."
        )
    return names
