"""Decoding what libsndfile cannot, such as m4a, WebM or the sound of a video, with FFmpeg through PyAV."""

from collections.abc import Generator
from typing import IO

import numpy as np

from featstore.audio.convert import Samples, as_float
from featstore.audio.lengths import UNSTATED, Tail
from featstore.errors import AudioError

_BARE = ("aac", "ac3", "eac3", "amr", "mp3")  # these state no duration, so FFmpeg guesses one from the bit rate
_CONTAINERS = ("mov", "matroska", "avi", "asf", "flv", "mpeg", "mpegts", "ogg", "wav", "aiff", "caf", "wv", "ape")
# Playlists and scripts are not among the formats, and with no protocol allowed FFmpeg can open no other file or URL.
_OPTIONS = {"format_whitelist": ",".join(_BARE + _CONTAINERS), "protocol_whitelist": "none"}
_JITTER, _SLACK = 0.08, 0.25  # seconds by which an intact file's timestamps, and its stated duration, may be off
_REMEDY = "Convert what can be read to FLAC"


def _blocks(stream: IO[bytes]) -> Generator[tuple[Samples, int, bool], None, None]:
    """Each frame of the first sound track, its rate, and whether it is lossy. FFmpeg removes stated padding."""
    try:
        import av
    except ImportError:
        raise AudioError("cannot be decoded without PyAV, if at all. Run pip install av") from None
    heard, reached, kind = None, 0.0, None  # where the sound, and any track, has got to in seconds
    try:
        with av.open(Tail(stream), "r", container_options=_OPTIONS) as container:
            if not container.streams.audio:
                raise AudioError("has no sound track")
            track, form = container.streams.audio[0], container.format.name
            for packet in container.demux():  # every track, since the stated duration is that of the longest
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, float((time + (packet.duration or 0)) * (packet.time_base or 0)))
                if packet.stream_index != track.index:
                    continue
                if packet.is_corrupt:
                    raise AudioError(f"is damaged or cut off after {heard or 0:.1f} s. {_REMEDY}")
                for frame in track.decode(packet):
                    if kind is None:
                        kind = (frame.sample_rate, frame.layout.name, frame.format.name)
                        interleave = av.AudioResampler("s16" if frame.format.bits == 16 else "flt")
                    elif kind != (frame.sample_rate, frame.layout.name, frame.format.name):
                        raise AudioError(f"changes its rate or channels after {heard:.1f} s. {_REMEDY}")
                    start = (heard or 0.0) if frame.time is None else frame.time
                    # FFmpeg skips damage without a word. MP4 has an index instead, and phones leave gaps in it.
                    if heard is not None and start > heard + _JITTER and "mp4" not in form:
                        raise AudioError(f"lacks its sound from {heard:.1f} to {start:.1f} s. {_REMEDY}")
                    heard = start + frame.samples / frame.sample_rate
                    for block in interleave.resample(frame):
                        yield (
                            block.to_ndarray().reshape(block.samples, -1),
                            frame.sample_rate,
                            not track.codec_context.codec.lossless,
                        )
            stated = (container.duration or 0) / av.time_base
            if form not in _BARE and reached < stated - _SLACK:
                raise AudioError(f"is cut off after {reached:.1f} of its {stated:.1f} s. {_REMEDY}")
    except av.FFmpegError:
        if heard is None:
            raise AudioError("cannot be decoded: it is damaged, or in no known audio format") from None
        raise AudioError(f"is damaged or cut off after {heard:.1f} s. {_REMEDY}") from None


class Track:
    """A file's sound, with the part of ``soundfile.SoundFile``'s interface that decoding uses."""

    frames = UNSTATED  # a container's duration is not exact
    compressed = None

    def __init__(self, stream: IO[bytes]):
        blocks = _blocks(stream)
        if (first := next(blocks, None)) is None:
            raise AudioError("holds no samples")
        self.close, (self._held, self.samplerate, self.lossy) = blocks.close, first
        self.channels, self.subtype = self._held.shape[1], "PCM_16" if self._held.dtype == np.int16 else "FLOAT"
        self._blocks = blocks

    def read(self, count: int, dtype: str, always_2d: bool) -> Samples:
        parts, missing = [self._held], count - len(self._held)
        while missing > 0 and (block := next(self._blocks, None)):
            parts.append(block[0])
            missing -= len(block[0])
        samples, self._held = np.split(np.concatenate(parts), [count])
        return samples if dtype == "int16" else as_float(samples)
