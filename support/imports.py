"""Importing later, or beside other work, so that the command starts quickly."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any


def on_first_use(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that imports each name of its `__all__` when it is used.

    `homes` gives the module that defines each name. Those that it leaves out are the package's own modules.
    """
    module = sys.modules[package]

    def attribute(name: str) -> Any:
        if name in homes:
            return getattr(import_module(homes[name]), name)
        if name in module.__all__:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return attribute, lambda: sorted({*vars(module), *module.__all__})


@contextlib.contextmanager
def importing_meanwhile(name: str) -> Iterator[None]:
    """For a block that mostly releases the GIL.

    Import beforehand any package that both need and whose `__init__` imports its own modules. Two threads
    that enter one by different modules would wait for each other.
    """

    def work() -> None:
        with contextlib.suppress(Exception):  # it is raised again where the module is needed
            import_module(name)

    thread = threading.Thread(target=work, name="partita imports")
    thread.start()
    try:
        yield
    finally:
        thread.join()
