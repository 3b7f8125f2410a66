"""The one door to Graphviz, which comes with the `view` extra."""

import contextlib
import io
import os
from functools import cache
from types import ModuleType

from partita.support.errors import OutputError, brief

HOW_TO_INSTALL = 'Install the view extra: pip install ".[view]" in Partita\'s folder.'


def is_installed() -> bool:
    try:
        load()
    except OutputError:
        return False
    return True


def load() -> ModuleType:
    try:
        import pygraphviz
    except ImportError as error:
        raise OutputError(
            f"Drawing a plan needs Graphviz. {HOW_TO_INSTALL} A .dot file needs nothing."
        ) from error
    module: ModuleType = pygraphviz
    return module


@cache
def load_fonts() -> None:
    """The wheel's Fontconfig is older than the system's settings, and complains of them on its first use."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # there may be no stderr
            stack.callback(os.close, kept := os.dup(2))
            stack.callback(os.dup2, kept, 2)
            os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), 2)  # noqa: PTH123
        render("digraph { a }", "svg")


def render(source: str, kind: str, engine: str = "dot") -> bytes:
    graph = load().AGraph(string=source)
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # it warns of any graph of over 1,000 nodes
            drawn: bytes = graph.draw(format=kind, prog=engine)
    except ValueError as error:
        raise OutputError(f"Graphviz cannot draw the plan ({brief(error)}). Write a .dot file.") from error
    return drawn
