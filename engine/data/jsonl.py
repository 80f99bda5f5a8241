"""JSON Lines."""

from collections.abc import Iterator

from pydantic import BaseModel, ValidationError

from causalcheck.engine.errors import CausalcheckError


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join(map(str, [*problem["loc"], problem["msg"]]))


def lines_of(text: str, file: object) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its file and number."""
    # Not splitlines(), which would also break at the Unicode separators inside a sentence.
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield line, f"{file}, line {number}"


def rows_of[T: BaseModel](
    text: str, file: object, kind: type[T], name: str
) -> Iterator[tuple[T, str]]:
    """Each row, with its file and line. `name` is what errors call such a row."""
    for line, where in lines_of(text, file):
        try:
            yield kind.model_validate_json(line), where
        except ValidationError as error:
            raise CausalcheckError(
                f"{where} is not {name} ({first_problem(error)}). Give one JSON object a line, "
                f"with: {', '.join(kind.model_fields)}."
            ) from None
