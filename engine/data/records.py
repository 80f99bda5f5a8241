"""Tables of published figures, a record a row."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ValidationError

from causalcheck.engine.data.rows import read_rows
from causalcheck.engine.errors import CausalcheckError


def _as_typed(number: str | float) -> str | float:
    """Papers print a true minus sign, and many locales a decimal comma. `1,234` stays refused."""
    if not isinstance(number, str):
        return number
    return re.sub(r"(?<=\b0),|,(?!\d{3}$)", ".", number.replace("−", "-"))


Number = Annotated[float, BeforeValidator(_as_typed)]


def read_records[T: BaseModel](
    path: Path, kind: type[T], name: str, also: Sequence[str] = ()
) -> Iterator[tuple[T, str]]:
    """Each row, with its file and line. `name` is what errors call the rows.

    `also` names columns that must be there, though their cells may be empty.
    """
    needed = [column for column, field in kind.model_fields.items() if field.is_required()]
    header, rows = read_rows(
        path,
        lambda cells: {cell.lower() for cell in cells}.issuperset([*needed, *also]),
        f"names the columns of {name}. Start it with: {','.join(kind.model_fields)}",
    )
    for where, cells in rows:
        row = {column.lower(): cell for column, cell in zip(header, cells, strict=False) if cell}
        try:
            yield kind.model_validate(row), where
        except ValidationError as error:
            problem = error.errors()[0]
            raise CausalcheckError(
                f"{where} has a bad '{problem['loc'][0]}'. {problem['msg']}."
            ) from None
