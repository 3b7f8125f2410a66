"""The user's own decoder: `module:function`, called with one frame's outputs and its `View`."""

import importlib
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from partita.graph.ir import Array
from partita.support.errors import VideoError, brief, suggestion
from partita.video.settings import Settings
from partita.video.tasks.task import Record, Task
from partita.video.transforms.view import View


class Custom(Task):
    """It keeps the function's name and not the function, so that it can be sent to another machine."""

    name = "custom"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        module, _, self._function = (settings.task or "").rpartition(":")
        file = Path(f"{module.removesuffix('.py')}.py")
        self._module = str(file.absolute()) if file.is_file() and module not in sys.modules else module
        _load(self._module, self._function)

    def decode(self, outputs: Mapping[str, Array], view: View) -> Record:
        fields = _load(self._module, self._function)(outputs, view)
        if not isinstance(fields, Mapping):
            raise VideoError(f"{self._settings.task} must return a dict, not {type(fields).__name__}.")
        return dict(fields)


@cache
def _load(module: str, function: str) -> Callable[[Mapping[str, Array], View], object]:
    is_file = module.endswith(".py")
    if (folder := str(Path(module).parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)  # last, so that the user's files hide no library
    try:
        names = runpy.run_path(module) if is_file else vars(importlib.import_module(module))
    except Exception as error:
        raise VideoError(
            f"Cannot load the decoder {module}: {type(error).__name__}: {brief(error)}"
        ) from error
    if not callable(names.get(function)):
        raise VideoError(f"{module} has no function {function!r}.{suggestion(function, names)}")
    found: Callable[[Mapping[str, Array], View], object] = names[function]
    return found
