"""Files in the formats that only FFmpeg writes."""

import io

import numpy as np
import pytest

from tests.support import SR


def media(y, container, codec, sr=SR, *, video=0, bits=16, second=None, **options):
    """The bytes of a file with the tracks ``y`` and ``second``, if given, and ``video`` seconds of pictures."""
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        jobs = []
        if video:
            pictures = output.add_stream("mpeg2video" if container == "mpeg" else "mpeg4", 25, width=32, height=32)
            frames = [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)) for _ in range(round(25 * video))]
            for number, frame in enumerate(frames):
                frame.pts = number
            jobs.append((pictures, frames))
        for samples in [each for each in (y, second) if each is not None]:
            layout = {1: "mono", 2: "stereo", 8: "7.1(wide)"}[samples.size // len(samples)]
            track = output.add_stream(codec, sr, layout=layout, bit_rate=64_000)
            if codec == "alac":
                track.codec_context.format = f"s{bits}p"
            whole = np.round(samples * 2.0 ** (bits - 1)).astype(f"i{bits // 8}")
            blocks = np.split(whole, range(1000, len(whole), 1000))
            frames = [av.AudioFrame.from_ndarray(block.reshape(1, -1), f"s{bits}", layout) for block in blocks]
            for number, frame in enumerate(frames):
                frame.sample_rate, frame.pts = sr, 1000 * number
            jobs.append((track, frames))
        for stream, frames in jobs:
            for frame in [*frames, None]:
                output.mux(stream.encode(frame))
    return file.getvalue()
