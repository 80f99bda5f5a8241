"""Records how each verdict was reached, so that an auditor can reach it again."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec

if TYPE_CHECKING:
    from causalcheck.engine.stats.judgement import Judgement

P = ParamSpec("P")

RULES: dict[str, Callable[..., Judgement]] = {}


class _NotInTheReport(Exception):
    """An argument is neither a plain value, an effect of the report, nor a judgement."""


def rule[**P](judge: Callable[P, Judgement]) -> Callable[P, Judgement]:
    """The function's judgements will carry its name and its arguments."""
    RULES[judge.__name__], signature = judge, inspect.signature(judge)

    @wraps(judge)
    def recorded(*args: P.args, **kwargs: P.kwargs) -> Judgement:
        judgement, given = judge(*args, **kwargs), signature.bind(*args, **kwargs).arguments
        with suppress(_NotInTheReport):
            arguments = {name: _plain(value) for name, value in given.items()}
            return replace(judgement, rule=judge.__name__, arguments=arguments)
        return replace(judgement, rule=None, arguments={})

    return recorded


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {"named": {name: _plain(each) for name, each in value.items()}}
    if reference := getattr(value, "reference", None):
        return reference
    raise _NotInTheReport
