"""Where a WAV's samples end, in a file, an upload and a stream alike."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from featstore.audio.convert import as_float
from featstore.audio.decode import decode, decode_whole
from featstore.audio.files import loose_file
from featstore.audio.live import decode_live
from featstore.errors import AudioError
from tests.support import SR, encoded, sound


def from_file(data):
    Path("a.wav").write_bytes(data)
    return decode([loose_file("a.wav", "a.wav")])


READERS = {
    "file": from_file,
    "upload": lambda data: [decode_whole(data, 600, 10**8)],
    "stream": lambda data: decode_live(io.BytesIO(data), 1),
}


def picture(kind):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


TRAILERS = {
    "a JPEG picture": picture("JPEG"),
    "a PNG picture": picture("PNG"),
    "text": b"Exported by a converter, build 7.\r\n",
    "more text": "Aufgenommen in Köln. ".encode() * 100,
    "Latin-1": "© Köln, all rights reserved".encode("cp1252"),
    "UTF-16": "Exported by a converter".encode("utf-16"),
    "zeros": bytes(468),
    "erased flash": b"\xff" * 2000,
    "noise": np.random.default_rng(0).bytes(300),
    "an archive": gzip.compress(np.random.default_rng(0).integers(0, 16, 60_000, np.uint8).tobytes()),
}


@pytest.fixture(params=READERS)
def read(request):
    return lambda data: np.concatenate([as_float(piece.samples)[:, 0] for piece in READERS[request.param](data)])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("trailer", TRAILERS)
def test_what_follows_the_samples_is_not_sound(read, trailer, subtype):
    np.testing.assert_array_equal(read(encoded(sound(0), subtype=subtype) + TRAILERS[trailer]), sound(0))


def test_a_long_text_after_loud_samples_is_not_sound():
    (piece,) = from_file(encoded(sound(0) * 2.5) + b"<note>text</note>\n" * 9999)
    assert len(piece.samples) == SR // 2


@pytest.mark.parametrize("gain", [1, 2**-9])
@pytest.mark.parametrize("unlisted", [8, 200, 4000, 9000, SR])
def test_samples_since_the_sizes_were_last_updated_are_sound(read, unlisted, gain):
    data = bytearray(whole := encoded(sound(0) * gain))
    struct.pack_into("<I", data, 4, len(data) - 8 - unlisted)
    struct.pack_into("<I", data, 40, len(data) - 44 - unlisted)
    np.testing.assert_array_equal(read(bytes(data)), read(whole))


@pytest.mark.parametrize("loudness", [0.5, 5])
@pytest.mark.parametrize("kind", ["noise", "tone"])
def test_a_loud_sound_since_the_sizes_were_last_updated_is_kept(read, kind, loudness):
    loud = np.random.default_rng(0).standard_normal(SR) if kind == "noise" else np.sin(0.1234 * np.arange(SR))
    whole = encoded(np.concatenate([sound(0) / 100, (loudness * loud).clip(-1, 1)]))
    data = bytearray(whole)
    struct.pack_into("<I", data, 40, len(data) - 44 - 2 * SR)
    np.testing.assert_array_equal(read(bytes(data)), read(whole))


def test_samples_after_an_odd_stated_length_stay_in_step(read):
    data = bytearray(whole := encoded(sound(0), subtype="PCM_24"))
    struct.pack_into("<I", data, 40, 3003)
    np.testing.assert_array_equal(read(bytes(data)), read(whole))


def test_joined_wavs_are_one_stream_but_a_file_of_them_is_named():
    data = encoded(sound(0)) + encoded(sound(1))
    (piece,) = READERS["stream"](data)
    np.testing.assert_array_equal(as_float(piece.samples)[:, 0], np.concatenate([sound(0), sound(1)]))
    with pytest.raises(AudioError, match="joined end to end"):
        list(from_file(data))


@pytest.mark.parametrize("between", [b"", b"ID3\3\0\0\0\0\0\4TIT2", TRAILERS["a PNG picture"]], ids=len)
@pytest.mark.parametrize("pad", [b"", b"\0"])
def test_a_stream_goes_on_after_a_tag_or_a_missing_pad_byte(between, pad):
    clips = [sound(seed)[:1001] for seed in range(3)]
    data = b"".join(encoded(y, subtype="PCM_24")[: 44 + 3003] + pad + between for y in clips)
    (piece,) = READERS["stream"](data)
    np.testing.assert_array_equal(piece.samples[:, 0], np.concatenate(clips))


def test_an_upload_with_tags_is_read_in_place():
    plain, tag = encoded(sound(0)), b"LIST\5\0\0\0INFOx\0"
    data = plain[:36] + tag + plain[36:] + tag
    samples = decode_whole(data, 600, 10**8).samples
    assert np.shares_memory(samples, np.frombuffer(data, np.uint8))
    np.testing.assert_array_equal(as_float(samples)[:, 0], sound(0))


@pytest.mark.parametrize("reader", ["file", "upload"])
def test_an_mp3_of_variable_bit_rate_inside_a_wav_is_read_to_its_end(reader):
    mp3 = encoded(np.concatenate([sound(0, 1), np.zeros(9 * SR, np.float32), sound(1, 1)]), format="MP3")
    mp3 = mp3[mp3.index(mp3[:2], 100) :]  # less its first frame, the Xing header
    form = struct.pack("<HHIIHHHHIHHH", 0x55, 1, SR, 0, 576, 0, 12, 1, 2, 1152, 1, 1393)
    body = b"WAVEfmt \x1e\0\0\0" + form + b"data" + struct.pack("<I", len(mp3)) + mp3 + b"LIST\0\x20\0\0" + bytes(8192)
    (piece,) = READERS[reader](b"RIFF" + struct.pack("<I", len(body)) + body)
    assert 11 <= len(piece.samples) / SR < 11.2
    assert piece.samples[-SR:].std() > 0.1
