"""Our end of the worker process."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from partita.devices.bm import toolchain, worker_main
from partita.graph.errors import DeviceError

_LOG_BYTES_READ = 16_384


class Worker:
    """The simulator of one chip, shared by a device's segments. It runs while it has users."""

    def __init__(self, chip: str) -> None:
        self._chip = chip
        self._lock = threading.Lock()
        self._users = 0
        self._numbers = itertools.count()
        self._resources = contextlib.ExitStack()

    def acquire(self) -> str:
        """Start the process if need be, and give a name for the new user's network that no other has."""
        with self._lock:
            if not self._users:
                self._start()
            self._users += 1
            return f"net{next(self._numbers)}"

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._resources.close()

    def call(self, name: str, *arguments: Any, memory: int | None = None) -> Any:
        """Call a method of `worker_main.Runtime`. `memory` is a file descriptor to send along."""
        with self._lock:
            try:
                request = json.dumps([name, arguments]).encode()
                socket.send_fds(self._channel, [request], [] if memory is None else [memory])
                packet = self._channel.recv(worker_main.LONGEST_PACKET)
            except ConnectionError:
                packet = b""
            reply = (
                json.loads(packet) if packet else {"error": f"it ended with status {self._process.wait()}"}
            )
            if "error" in reply:
                raise DeviceError(
                    f"Sophgo's runtime failed: {reply['error']}. Its log ends: {self._log_tail()}"
                )
            return reply["result"]

    def _start(self) -> None:
        libraries = toolchain.home() / "lib"
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="partita-bm-"))
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._channel)
            with theirs:
                arguments: list[str | Path] = [
                    str(theirs.fileno()),
                    libraries / "libbmlib.so.0",
                    libraries / "libbmrt.so.1.0",
                ]
                self._process = subprocess.Popen(
                    [sys.executable, "-I", worker_main.__file__, *arguments],
                    cwd=folder,
                    env=os.environ
                    | {"TPUKERNEL_FIRMWARE_PATH": str(libraries / f"libcmodel_{self._chip}.so")},
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for us, and we stop the worker
                )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self._resources = stack.pop_all()

    def _log_tail(self) -> str:
        """The last lines that are not frames of a stack dump."""
        start = max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES_READ)
        lines = os.pread(self._log.fileno(), _LOG_BYTES_READ, start).decode(errors="replace").splitlines()
        return " | ".join([line.strip() for line in lines if line.strip() and "[0x" not in line][-4:])
