"""Installing and running PaddlePaddle's own converter, paddle2onnx.

No one version reads both formats, and the newer pins an old onnx. So each has an environment of its own.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita.support.errors import ModelError, brief
from partita.support.files import cache_folder

_PYTHONS = ("3.12", "3.11", "3.10")  # those that both versions have wheels for
_PRINT_VERSION = "import sys; print(*sys.version_info[:2], sep='.')"
_TIMEOUT_S = 600


@dataclass(frozen=True)
class Converter:
    format: str
    """The suffix of the programs that it reads."""
    version: str
    also_needs: tuple[str, ...]
    """What it imports without saying so."""
    options: str
    size: str

    @property
    def home(self) -> Path:
        return cache_folder(f"paddle2onnx-{self.version}")

    @property
    def is_installed(self) -> bool:
        return _python_in(self.home).exists()

    @property
    def script(self) -> str:
        return f"import sys, paddle2onnx; paddle2onnx.export(*sys.argv[1:], {self.options})"

    def install(self, python: Path | None = None) -> None:
        """Make the environment, which appears whole or not at all."""
        from filelock import FileLock

        try:
            self.home.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.home.with_name(f".{self.home.name}.lock")):
                if not self.is_installed:
                    with tempfile.TemporaryDirectory(prefix=".setup-", dir=self.home.parent) as scratch:
                        made = self._make_environment(_suitable_python(python), Path(scratch))
                        shutil.rmtree(self.home, ignore_errors=True)
                        made.rename(self.home)
        except OSError as error:
            raise ModelError(f"Cannot install the converter in {self.home.parent}: {brief(error)}") from error

    def convert(self, program: Path, weights: Path | None) -> bytes:
        """The model as ONNX. The converter sees copies of the two files, and nothing beside them."""
        if not self.is_installed:
            raise ModelError(
                f"{program} needs Paddle's converter, which is not installed. Run `partita setup paddle`, "
                f"or `partita setup paddle --format {self.format}` for this format alone ({self.size})."
            )
        with tempfile.TemporaryDirectory(prefix="partita-paddle-") as scratch:
            names = [f"model.{self.format}", "model.pdiparams" if weights else "", "model.onnx"]
            shutil.copyfile(program, Path(scratch, names[0]))
            if weights:
                shutil.copyfile(weights, Path(scratch, names[1]))
            run = _run_in(self.home, Path(scratch), self.script, *names)
            result = Path(scratch, names[2])
            # It may fail and still exit with 0, leaving an empty file.
            if run.returncode or not result.is_file() or not result.stat().st_size:
                raise ModelError(
                    f"paddle2onnx {self.version} cannot convert {program}: {_complaint(run)} "
                    "Export the model again, as ONNX if it has ops that the converter lacks."
                )
            return result.read_bytes()

    def _make_environment(self, python: str, scratch: Path) -> Path:
        home = scratch / "environment"
        # Our own pip does the work, so the user's index settings hold, and the other Python needs none.
        pip = [sys.executable, "-P", "-m", "pip", "--python", str(_python_in(home)), "install", "--no-input"]
        pip += ["--quiet", "--disable-pip-version-check", "--no-compile", "--only-binary=:all:"]
        pip += [f"paddle2onnx=={self.version}", *self.also_needs]
        environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        run = _run([python, "-I", "-m", "venv", "--without-pip", str(home)])
        run = run if run.returncode else _run(pip, env=environment | {"TMPDIR": str(scratch)})
        run = run if run.returncode else _run_in(home, scratch, "import paddle2onnx")
        if run.returncode:
            raise ModelError(
                f"Cannot install paddle2onnx {self.version}: {_complaint(run)} Check the network, "
                "or convert the model on another machine and bring the ONNX file."
            )
        return home


CONVERTERS = {
    converter.format: converter
    for converter in (
        Converter("pdmodel", "1.1.0", ("six",), "opset_version=13", "9 MB"),
        Converter(
            "json",
            "2.1.0",
            ("paddlepaddle==3.3.1", "packaging", "setuptools"),
            "opset_version=13, optimize_tool=None",  # its optimiser would download packages as it runs
            "about 900 MB",
        ),
    )
}


def _suitable_python(given: Path | None) -> str:
    found = [sys.executable, *(shutil.which(f"python{version}") for version in _PYTHONS)]
    for python in [str(given)] if given else filter(None, found):
        if _run([python, "-I", "-c", _PRINT_VERSION]).stdout.strip() in _PYTHONS:
            return python
    raise ModelError(
        f"Paddle's converter runs on Python {_PYTHONS[-1]} to {_PYTHONS[0]}, and "
        f"{f'{given} is not one' if given else 'none is on the PATH'}. "
        "Install one, and name it with `partita setup paddle --python FILE`."
    )


def _python_in(home: Path) -> Path:
    return home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _run_in(home: Path, scratch: Path, script: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Importing Paddle makes folders in the user's home, so it is given the scratch folder for one."""
    command = [str(_python_in(home)), "-I", "-W", "ignore", "-c", script, *arguments]
    try:
        return _run(command, cwd=scratch, env=os.environ | {"HOME": str(scratch)}, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, f"It gave no answer in {_TIMEOUT_S} s.")


def _run(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        **options,
    )


def _complaint(run: subprocess.CompletedProcess[str]) -> str:
    """The last lines of the output, without colours, progress and tracebacks."""
    text = re.split(r"-+\s+C\+\+ Traceback", run.stdout)[0]
    text = re.sub(r"\x1b\[[\d;]*m|\[Paddle2ONNX\] |\[ERROR\]|ERROR: |\d{4}-\d\d-\d\d \S+ ", "", text)
    chatter = re.compile(r"\s*$|  |Traceback|Start |Use opset|\[INFO\]|.* file path:|\[?WARNING")
    lines = [line for line in text.splitlines() if not chatter.match(line)]
    return brief(" ".join(lines[-4:]) or f"It ended with status {run.returncode}", 500).rstrip(".") + "."
