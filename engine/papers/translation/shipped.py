"""A feature that a selection rule has picked, kept in a file with all that decided the pick."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError

from causalcheck.engine.data.jsonl import first_problem
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.choice import Choice
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.files import read_text

PICK_AGAIN = "--study-set selection.shipped=none"


class ShippedPick(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    model: str
    model_files: dict[str, str]
    """By name, the SHA-256 of each."""
    question_sha256: str
    """Of the rule, its prompts and references, the edits and the decoding."""
    picked_with: str
    choice: Choice
    vectors: bytes
    """As `Direction.to_bytes` gives them."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            shipped = cls.model_validate_json(read_text(path))
            if Direction.from_bytes(shipped.vectors).sha256 == shipped.choice.sha256:
                return shipped
            problem = "its vectors are not those that were picked"
        except ValidationError as error:
            problem = first_problem(error)
        except SafetensorError, LookupError, TypeError, ValueError:
            problem = "its vectors cannot be read"
        raise CausalcheckError(
            f"{path} does not hold a picked feature ({problem}). Restore the file, or pick the "
            f"feature again with {PICK_AGAIN}."
        )
