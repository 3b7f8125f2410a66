"""Carrying a file's sound over into the annotated video."""

import contextlib
import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
from av.container import InputContainer, OutputContainer

from partita.video.sources.clip import open_container

_COPIED = ("aac", "mp3", "ac3", "eac3", "opus", "alac", "flac")  # what MP4 holds. The rest becomes AAC
_AAC_RATE = 48_000
_JUMP_S = 0.25  # a longer step back is a clock that began again
_log = logging.getLogger("partita")


class Sound:
    """A file's first sound track, on the clock that its frames' times are on. It ends with the pictures."""

    def __init__(self, source: InputContainer, target: OutputContainer) -> None:
        self._source, self._target, self._track = source, target, source.streams.audio[0]
        if self._track.codec_context.codec.canonical_name in _COPIED:
            self._stream = target.add_stream_from_template(self._track)
            self._packets = self._copied()
        else:
            layout = "mono" if self._track.channels == 1 else "stereo"
            self._stream = target.add_stream("aac", _AAC_RATE, layout=layout)
            self._packets = self._encoded()
        self._next: tuple[av.Packet[Any], Fraction] | None = None
        self._last_s: Fraction | None = None
        self._end_s = self._shift_s = Fraction(0)

    @classmethod
    def of(cls, path: Path, target: OutputContainer) -> Self | None:
        """None for a file without sound, or one that FFmpeg does not read, such as an array."""
        try:
            source = open_container(str(path.absolute()))
        except av.FFmpegError:
            return None
        if tracks := source.streams.audio:
            if tracks[0].codec_context is not None and tracks[0].sample_rate:
                return cls(source, target)
            _log.warning("The sound of %s cannot be decoded, so the video has none.", path)
        source.close()
        return None

    def copy_until(self, time_s: float) -> None:
        while (timed := self._next or self._take()) is not None:
            packet, start_s = self._next = timed
            if start_s >= time_s:
                return
            self._next, packet.stream = None, self._stream
            self._target.mux(packet)

    def close(self) -> None:
        self._source.close()

    def _take(self) -> "tuple[av.Packet[Any], Fraction] | None":
        """The next packet and its time, which always goes forward, as MP4 demands."""
        for packet in self._packets:
            tick_s = packet.time_base or Fraction(1, _AAC_RATE)
            start_s = self._end_s if packet.pts is None else packet.pts * tick_s + self._shift_s
            if self._last_s is not None and start_s <= self._last_s:
                if self._last_s - start_s < _JUMP_S:
                    continue
                self._shift_s, start_s = self._shift_s + self._end_s - start_s, self._end_s
            packet.pts = packet.dts = round(start_s / tick_s)
            self._last_s, self._end_s = start_s, start_s + (packet.duration or 1) * tick_s
            return packet, start_s
        return None

    def _copied(self) -> "Iterator[av.Packet[Any]]":
        with contextlib.suppress(av.FFmpegError):  # the file is cut short, which its reader reports
            yield from (packet for packet in self._source.demux(self._track) if packet.size)

    def _encoded(self) -> "Iterator[av.Packet[Any]]":
        for packet in self._copied():
            with contextlib.suppress(av.FFmpegError, ValueError):  # a bad packet costs only its own sound
                for frame in packet.decode():
                    yield from self._stream.encode(frame)
        yield from self._stream.encode(None)
