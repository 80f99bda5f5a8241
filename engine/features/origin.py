"""Whether a dictionary was made for a study's model."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from causalcheck.engine.errors import CausalcheckError


def short_name(model: str) -> str:
    """Without the owner or the folders, which libraries keep or drop as they please."""
    in_hub_cache = re.search(r"models--[^/\\]+--([^/\\]+)", model)
    name = in_hub_cache[1] if in_hub_cache else PurePath(model).name
    return re.sub(r"^meta-|[-_\s]", "", name.casefold())


def check_made_for(dictionary: str, made_for: str | None, models: Sequence[str]) -> None:
    """`models` are the study's own, and then those whose dictionaries it accepts."""
    if made_for and short_name(made_for) not in map(short_name, models):
        raise CausalcheckError(
            f"{dictionary} was made for the model '{made_for}', and the study's model is "
            f"'{models[0]}', in which its features may mean nothing. Use a dictionary of that "
            f'model or, if you mean this, set model.accepts_dictionaries_of = ["{made_for}"].'
        )
