"""The process that holds Sophgo's runtime. It is run as a script, and needs only the standard library.

The runtime ends its process on some errors, prints to stdout, and serves one chip a process, so it is
kept out of ours. Each request and reply is one JSON packet on a socket. Tensors lie in shared memory,
whose descriptor comes with the request. When the socket closes, for whatever reason, the worker ends.
"""

import ctypes
import json
import math
import mmap
import os
import socket
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_void_p
from typing import Any

LONGEST_PACKET = 1 << 17


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int), ("dims", c_int * 8))


class Stage(ctypes.Structure):
    _fields_ = (("inputs", POINTER(Shape)), ("outputs", POINTER(Shape)))


class NetworkInfo(ctypes.Structure):
    """The start of bm_net_info_t. Each `details` is three pointers: to names, dtypes and scales."""

    _fields_ = (
        ("name", c_char_p),
        ("is_dynamic", c_bool),
        ("input_count", c_int),
        ("input_details", c_void_p * 3),
        ("output_count", c_int),
        ("output_details", c_void_p * 3),
        ("stage_count", c_int),
        ("stages", POINTER(Stage)),
    )


class Runtime:
    """One open device. Each bmodel gets a context of its own, so that it can be unloaded alone."""

    def __init__(self, bmlib: str, bmrt: str, network: str) -> None:
        library, self._rt = ctypes.CDLL(bmlib), ctypes.CDLL(bmrt)
        self._rt.bmrt_create.restype = c_void_p
        self._rt.bmrt_load_bmodel.restype = self._rt.bmrt_launch_data.restype = c_bool
        self._rt.bmrt_get_network_info.restype = POINTER(NetworkInfo)
        self._network, self._device = network.encode(), c_void_p()
        if status := library.bm_dev_request(ctypes.byref(self._device), 0):
            raise RuntimeError(f"bm_dev_request failed with status {status}")

    def load(self, path: str) -> dict[str, Any]:
        context = c_void_p(self._rt.bmrt_create(self._device))
        if not self._rt.bmrt_load_bmodel(context, os.fsencode(path)):
            self._rt.bmrt_destroy(context)
            raise RuntimeError("the runtime would not load the bmodel")
        info = self._rt.bmrt_get_network_info(context, self._network).contents
        inputs, outputs = (
            info.stages[0].inputs[: info.input_count],
            info.stages[0].outputs[: info.output_count],
        )
        sizes = [[math.prod(shape.dims[: shape.rank]) for shape in side] for side in (inputs, outputs)]
        return {"model": context.value, "inputs": sizes[0], "outputs": sizes[1]}

    def run(self, model: int, offsets: list[int], memory: int) -> None:
        """`offsets` are those of the inputs and then the outputs, in bytes."""
        info = self._rt.bmrt_get_network_info(c_void_p(model), self._network).contents
        with mmap.mmap(memory, 0) as block:
            start = ctypes.addressof(ctypes.c_char.from_buffer(block))
            addresses = [start + offset for offset in offsets]
            done = self._rt.bmrt_launch_data(
                c_void_p(model),
                self._network,
                (c_void_p * info.input_count)(*addresses[: info.input_count]),
                info.stages[0].inputs,
                info.input_count,
                (c_void_p * info.output_count)(*addresses[info.input_count :]),
                (Shape * info.output_count)(),
                info.output_count,
                c_bool(True),  # the outputs' memory is ours
            )
        if not done:
            raise RuntimeError("the launch failed")

    def unload(self, model: int) -> None:
        self._rt.bmrt_destroy(c_void_p(model))


def serve(channel: socket.socket, runtime: Runtime) -> None:
    while True:
        packet, descriptors, _, _ = socket.recv_fds(channel, LONGEST_PACKET, 1)
        if not packet:
            return
        call, arguments = json.loads(packet)
        try:
            reply = {"result": getattr(runtime, call)(*arguments, *descriptors)}
        except RuntimeError as error:
            reply = {"error": str(error)}
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(json.dumps(reply).encode())


if __name__ == "__main__":
    try:
        serve(socket.socket(fileno=int(sys.argv[1])), Runtime(*sys.argv[2:]))
    except (OSError, RuntimeError) as failure:
        print(failure, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # an ordinary exit with a model still loaded segfaults
