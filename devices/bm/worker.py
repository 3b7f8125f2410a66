"""Our end of the worker process."""

import contextlib
import itertools
import json
import mmap
import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.devices.bm import worker_main
from partita.devices.bm.compiler import Bmodel
from partita.devices.bm.libraries import Libraries
from partita.graph.ir import Array
from partita.support.errors import DeviceError

PATIENCE_S = 60.0
_LOG_BYTES_READ = 16_384
_MOST_LOG_BYTES = 1 << 20
_MOST_UNUSED = 8

_sharing = threading.Lock()
_workers: "weakref.WeakValueDictionary[object, Worker]" = weakref.WeakValueDictionary()


class WorkerFailed(DeviceError):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status
        """The exit status, or None if the worker had not ended by itself."""


class Block:
    """Shared memory. It has no name, so it cannot outlive the processes that hold it."""

    def __init__(self, nbytes: int) -> None:
        self.descriptor = os.memfd_create("partita-bm")
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, nbytes)
        self.memory = mmap.mmap(self.descriptor, nbytes)


@dataclass(frozen=True, eq=False)
class Slot:
    """Room for a tensor in device memory. It is used again once nothing refers to it."""

    number: int
    nbytes: int
    generation: int
    """Which of the worker's processes holds it."""


class Worker:
    """One card or simulator, shared by all its segments.

    The process starts when it is needed, and ends with its last user or its first failure. A new one loads
    each bmodel again on its next use. That is also the only way to unload one.
    """

    def __init__(self, libraries: Libraries, timeout_s: float | None = None) -> None:
        self.libraries, self._timeout_s = libraries, timeout_s
        self._lock = threading.RLock()
        self._users: Counter[str] = Counter()  # by network
        self._loaded: dict[str, list[list[int]]] = {}
        self._resources: contextlib.ExitStack | None = None
        self._calling: subprocess.Popen[bytes] | None = None
        self._generation = 0
        self._slots: weakref.WeakSet[Slot] = weakref.WeakSet()
        self._numbers = itertools.count()
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # the numbers of slots, by size

    @classmethod
    def shared(cls, libraries: Libraries, timeout_s: float | None) -> "Worker":
        """The one that other devices of these libraries use, if any does."""
        with _sharing:
            return _workers.setdefault((repr(libraries), timeout_s), cls(libraries, timeout_s))

    @contextlib.contextmanager
    def used_for(self, network: str = "") -> Iterator[None]:
        with self._lock:
            self._users[network] += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= Counter([network])
                is_cluttered = len(self._loaded.keys() - self._users.keys()) > _MOST_UNUSED
                if not self._users or (is_cluttered and not self._slots):
                    self._stop()

    def interrupt(self) -> None:
        """Fail the call that is under way, from another thread."""
        if (process := self._calling) is not None:
            process.kill()

    def chip_id(self) -> int:
        with self.used_for(), self._lock:
            return int(self._call("chip_id"))

    def load(self, bmodel: Bmodel) -> list[list[int]]:
        """The number of elements of each input, and of each output."""
        with self._lock:
            if bmodel.network not in self._loaded:
                block = Block(len(bmodel.content))
                block.memory[:] = bmodel.content
                sizes = self._call("load", bmodel.network, block=block, extra_s=len(bmodel.content) / 1e6)
                self._loaded[bmodel.network] = sizes
            return self._loaded[bmodel.network]

    def run(
        self,
        bmodel: Bmodel,
        ports: Sequence[tuple[Slot | int, int | None]],
        block: Block,
        extra_s: float,
    ) -> list[Slot]:
        """Each port is a slot that holds it or else its size, and its offset in `block` if it is copied.

        Gives the ports' slots. `extra_s` is how much longer the launch may take before it counts as hung.
        """
        with self._lock:
            self.load(bmodel)
            slots = [self._intact(x) if isinstance(x, Slot) else self._slot(x) for x, _ in ports]
            described = [(x.number, x.nbytes, port[1]) for x, port in zip(slots, ports, strict=True)]
            self._call("run", bmodel.network, described, block=block, extra_s=extra_s)
            return slots

    def download(self, slot: Slot) -> Array:
        """Its float32 elements."""
        with self._lock:
            block = Block(slot.nbytes)
            self._call("download", [(self._intact(slot).number, slot.nbytes, 0)], block=block)
        return np.frombuffer(block.memory, np.float32).copy()

    def _slot(self, nbytes: int) -> Slot:
        free = self._free[nbytes]
        slot = Slot(free.pop() if free else next(self._numbers), nbytes, self._generation)
        weakref.finalize(slot, free.append, slot.number)
        self._slots.add(slot)
        return slot

    def _intact(self, slot: Slot) -> Slot:
        if slot.generation != self._generation:
            raise DeviceError("Sophgo's runtime was started again, and has lost a value that it held")
        return slot

    def _call(self, name: str, *arguments: Any, block: Block | None = None, extra_s: float = 0) -> Any:
        """Call a method of `worker_main.Runtime`."""
        if self._resources is None:
            self._start()
        if os.fstat(self._log.fileno()).st_size > _MOST_LOG_BYTES:  # the runtime can print at each launch
            self._log.truncate(0)
        limit_s, status = self._timeout_s or PATIENCE_S + extra_s, None
        self._channel.settimeout(limit_s)
        self._calling = self._process
        try:
            request = json.dumps([name, arguments]).encode()
            socket.send_fds(self._channel, [request], [block.descriptor] if block else [])
            reply = json.loads(self._channel.recv(worker_main.LONGEST_PACKET))
        except TimeoutError:
            reply = {"error": f"it gave no answer in {limit_s:.4g} s, and was stopped"}
        except (ConnectionError, json.JSONDecodeError):
            status = self._process.wait()
            reply = {"error": f"it ended with status {status}"}
        except BaseException:
            self._stop()  # or the next call would get this one's reply
            raise
        finally:
            self._calling = None
        if "error" in reply:
            message = f"Sophgo's runtime failed: {reply['error']}. Its log ends: {self._log_tail()}"
            self._stop()
            raise WorkerFailed(message, status)
        return reply["result"]

    def _start(self) -> None:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="partita-bm-"))
            self._log = stack.enter_context(tempfile.TemporaryFile("ab+"))
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._channel)
            with theirs:
                arguments = [theirs.fileno(), folder, self.libraries.index, *self.libraries.paths]
                self._process = subprocess.Popen(
                    # -u unbuffers C's stdout too, so that the log has a crash's last words.
                    [sys.executable, "-ISu", worker_main.__file__, *map(str, arguments)],
                    cwd=folder,
                    env={**os.environ, **self.libraries.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for us, and we stop the worker
                )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self._resources = stack.pop_all()

    def _stop(self) -> None:
        resources, self._resources, self._loaded = self._resources, None, {}
        if resources is not None:
            self._generation += 1
            resources.close()

    def _log_tail(self) -> str:
        """The last lines that are not frames of a stack dump."""
        start = max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES_READ)
        lines = os.pread(self._log.fileno(), _LOG_BYTES_READ, start).decode(errors="replace").splitlines()
        return " | ".join([line.strip() for line in lines if line.strip() and "[0x" not in line][-4:])[-400:]
