"""Clips made and read with PyAV directly, so that Partita's own video code is not its own judge."""

from fractions import Fraction

import av
import numpy as np


def grey_ramp(count, height=48, width=64):
    return [np.full((height, width, 3), 20 + 2 * index, np.uint8) for index in range(count)]


def write_clip(path, pictures, *, times=None, pix_fmt="yuv420p", colour=None, rotation=0, options=None):
    """Every frame is a key frame. `colour` is a matrix and a range, by FFmpeg's numbers."""
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", 25, options={"crf": "1", "g": "1"})
        codec = stream.codec_context
        codec.height, codec.width = pictures[0].shape[:2]
        codec.pix_fmt, codec.time_base = pix_fmt, Fraction(1, 1000)
        conversion = {}
        if colour:
            codec.colorspace, codec.color_range = colour
            conversion = {"dst_colorspace": colour[0], "dst_color_range": colour[1]}
        if rotation:
            stream.set_display_rotation(rotation)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format=pix_fmt, **conversion)
            frame.pts, frame.time_base = (
                round(1000 * times[index]) if times else 40 * index,
                Fraction(1, 1000),
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_clip(path):
    """Each frame's time and RGB pixels."""
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def packet_spans(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def damage_packet(path, index):
    start, size = packet_spans(path)[index]
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    return path
