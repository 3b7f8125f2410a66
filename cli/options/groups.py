"""Options that several commands share, declared once as the fields of a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter, and hand the command the filled dataclass."""

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        _call(command, given)

    parameters = list(_leaves(command))
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {item.name: item.annotation for item in parameters}
    return spread


def _leaves(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for item in inspect.signature(function).parameters.values():
        if _is_group(item):
            yield from _leaves(item.annotation)
        else:
            yield item.replace(kind=item.KEYWORD_ONLY)


def _call(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    items = inspect.signature(function).parameters.values()
    return function(**{p.name: _call(p.annotation, given) if _is_group(p) else given[p.name] for p in items})


def _is_group(parameter: inspect.Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation)
