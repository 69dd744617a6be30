"""Recordings from phones, browsers and cameras."""

import io
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from featstore.audio.convert import as_float
from featstore.audio.decode import decode, decode_whole, header
from featstore.audio.files import find_audio
from featstore.errors import AudioError
from tests.audio.media import media
from tests.support import SR, build, contents, counts, encoded, sound, write

RATE = 48_000
# The container, the codec, whether there are pictures, and whether the file states its priming and padding.
FORMATS = [
    ("ipod", "aac", False, True),
    ("3gp", "aac", False, True),
    ("adts", "aac", False, False),
    ("webm", "libopus", False, True),
    ("asf", "wmav2", False, False),
    ("mp4", "aac", True, True),
    ("mov", "pcm_s16le", True, True),
    ("matroska", "flac", True, True),
    ("avi", "mp3", True, False),
    ("mpegts", "aac", True, False),
]


def pieces(data, window=None):
    Path("folder").mkdir(exist_ok=True)
    Path("folder/recording").write_bytes(data)
    return decode(find_audio(Path("folder"))[0], window)


@pytest.mark.parametrize(("container", "codec", "video", "exact"), FORMATS)
def test_each_format_is_found_by_content_and_read_in_seamless_windows(container, codec, video, exact):
    y = sound(0, 3.3, RATE)
    data = media(y, container, codec, RATE, video=4 * video)
    windows = list(pieces(data, 1))
    assert [(piece.sr, piece.start) for piece in windows] == [(RATE, 0), (RATE, RATE), (RATE, 2 * RATE)]
    joined = np.concatenate([piece.samples for piece in windows])
    np.testing.assert_array_equal(joined, decode_whole(data, 600, 10**8).samples)
    assert abs(len(joined) - len(y)) <= (0 if exact else 2304)
    assert as_float(joined).std() == pytest.approx(y.std(), rel=0.1)
    assert not exact or np.corrcoef(joined[:, 0], y)[0, 1] > 0.95


def test_amr():
    frames = np.random.default_rng(0).integers(0, 256, (50, 31), np.uint8)
    (piece,) = pieces(b"#!AMR\n" + b"".join(b"\x3c" + frame.tobytes() for frame in frames))
    assert (piece.sr, piece.samples.shape) == (8000, (8000, 1))


@pytest.mark.parametrize("channels", [1, 2, 8])
@pytest.mark.parametrize(("bits", "subtype"), [(16, "PCM_16"), (32, "PCM_24")])
def test_alac_has_the_content_of_its_wav(channels, bits, subtype):
    y = np.stack([sound(seed) for seed in range(channels)], 1)
    (alac,), (wav,) = pieces(media(y, "ipod", "alac", bits=bits)), pieces(encoded(y, subtype=subtype))
    assert alac.content() == wav.content()


def test_a_build_reads_them_loose_and_zipped_and_names_a_video_without_sound(caplog):
    write("pump/a.wav")
    Path("pump/b.m4a").write_bytes(media(sound(1), "ipod", "aac"))
    Path("pump/mute.mp4").write_bytes(media(None, "mp4", None, video=1))
    with zipfile.ZipFile("pump/more.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("c", media(sound(2), "mp4", "aac", video=1))
    assert [header(file) for file in find_audio(Path("pump"))[0]] == [(SR, 1)] * 3 + [None]
    assert counts(build()) == (3, 0, 0, 1)
    assert {clip.end for clip in contents("pump.zarr")} == {0.5}
    assert "mute.mp4: it has no sound track" in caplog.text


def test_tags_need_not_be_utf_8():
    data = media(sound(0), "avi", "pcm_s16le")
    assert b"Lavf" in data
    assert len(next(pieces(data.replace(b"Lavf", b"K\xf6ln"))).samples) == SR // 2


@pytest.mark.parametrize("damage", ["cut off", "a hole"])
@pytest.mark.parametrize(
    ("container", "codec"), [("ipod", "aac"), ("adts", "aac"), ("webm", "libopus"), ("asf", "wmav2")]
)
def test_damage_part_way_is_named(container, codec, damage):
    data = bytearray(media(sound(0, 12, RATE), container, codec, RATE))
    half = len(data) // 2
    data[half : None if damage == "cut off" else half + 5000] = b"" if damage == "cut off" else bytes(5000)
    with pytest.raises(AudioError, match=r"damaged|cut off|lacks its sound"):
        list(pieces(data))


def test_a_longer_second_track_is_no_sign_of_damage():
    (piece,) = pieces(media(sound(0), "matroska", "flac", second=sound(1, 2)))
    np.testing.assert_array_equal(as_float(piece.samples)[:, 0], sound(0))


def test_a_change_of_rate_is_named():
    with pytest.raises(AudioError, match="changes its rate"):
        list(pieces(media(sound(0), "adts", "aac") + media(sound(1), "adts", "aac", 8000)))


def test_a_long_recording_is_never_held_whole():
    data = media(np.zeros(900 * 8000), "ipod", "alac", 8000)
    tracemalloc.start()
    windows = sum(1 for _ in pieces(data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert windows == 90
    assert peak < 900 * 8000 * 2 / 4


def test_a_script_that_refers_to_another_file_is_not_followed():
    write("private.wav")
    script = b"ffconcat version 1.0\nfile private.wav\n"
    with pytest.importorskip("av").open(io.BytesIO(script)) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    with pytest.raises(AudioError, match="cannot be decoded"):
        decode_whole(script, 600, 10**8)


def test_wav_and_flac_need_no_pyav():
    write("pump/a.wav"), write("pump/b.flac"), Path("pump/c.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(99))
    program = """
import sys
sys.modules["av"] = None
from featstore.audio import decode, files
for name in ("a.wav", "b.flac", "c.m4a"):
    print(len(list(decode.decode([files.loose_file(name, f"pump/{name}")]))))
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.stdout.split(), "pip install av" in ran.stderr) == (["1", "1"], True)
