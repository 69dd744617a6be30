"""Files as recorders and people leave them."""

import os
import struct
import tracemalloc
import zipfile
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile

import featstore
from featstore.audio.decode import decode
from featstore.audio.files import find_audio
from tests.support import SR, assert_same, build, contents, counts, sound, write, write_many

# librosa.load imports modules that Python has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.* slated for removal in Python:DeprecationWarning")


def samples(path, window=None):
    pieces = [piece.samples for piece in decode(find_audio(Path(path))[0], window)]
    joined = np.concatenate(pieces)
    return joined / np.float32(32768) if joined.dtype == np.int16 else joined


def zipped(archive, folder, prefix=""):
    Path(archive).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in sorted(Path(folder).rglob("*.*")):
            file.write(path, prefix + path.relative_to(folder).as_posix())


@pytest.mark.parametrize(
    ("name", "form", "subtype"),
    [
        *(("a.wav", "WAV", kind) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        ("a.wav", "WAVEX", "PCM_24"),
        ("a.wav", "RF64", "PCM_16"),
        ("a.WAV", "WAV", "PCM_16"),
        ("a.flac", "FLAC", "PCM_16"),
        ("a.wav", "FLAC", "PCM_24"),
        ("a.mp3", "WAV", "PCM_16"),
        ("a.wav", "MP3", "MPEG_LAYER_III"),
        ("a.dat", "WAV", "PCM_16"),
        ("REC001", "FLAC", "PCM_16"),
        ("a.ogg", "OGG", "VORBIS"),
        ("a.mp3", "MP3", "MPEG_LAYER_III"),
        ("a.aiff", "AIFF", "PCM_16"),
    ],
)
def test_formats_give_what_librosa_loads(name, form, subtype):
    path = write(f"pump/{name}", np.stack([sound(0), sound(1)], 1), format=form, subtype=subtype)
    with zipfile.ZipFile("pump.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "a.wav")
    with path.open("rb") as file:
        y = librosa.load(file, sr=None, mono=False)[0][0]
    for root in ("pump", "pump.zip"):
        build(root, f"from-{root[-3:]}")
        (values,) = contents(f"from-{root[-3:]}/pump.zarr").values()
        np.testing.assert_allclose(values["logmel"], featstore.extract(y, SR, "logmel"), atol=0.01)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("claimed", [0, 600, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wrong_length_in_the_header_loses_nothing(claimed, subtype):
    path = write("a.wav", sound(0), subtype=subtype)
    data = bytearray(path.read_bytes())
    at = data.index(b"data")
    struct.pack_into("<I", data, at + 4, claimed)
    struct.pack_into("<I", data, 4, min(claimed + at, 0xFFFFFFFF))
    path.write_bytes(data)
    np.testing.assert_array_equal(samples(path)[:, 0], sound(0))


@pytest.mark.parametrize("trailer", [b"LIST\x04\0\0\0INFO", b"iXML\x08\0\0\0<a></a> ", b"TAG" + b" " * 125, b"\0\0"])
def test_tags_after_the_samples_are_not_sound(trailer):
    path = write("a.wav", sound(0))
    path.write_bytes(path.read_bytes() + trailer)
    np.testing.assert_array_equal(samples(path)[:, 0], sound(0))


def test_a_wav_cut_off_mid_sample_keeps_what_is_there():
    path = write("a.wav", sound(0))
    path.write_bytes(path.read_bytes()[:-1001])
    np.testing.assert_array_equal(samples(path)[:, 0], sound(0)[:-501])


@pytest.mark.parametrize("channel", [0, 2, "mean"])
def test_channels(channel):
    three = np.stack([sound(seed) for seed in range(3)], 1)
    write("pump/a.wav", three)
    build(channel=channel)
    (values,) = contents("pump.zarr").values()
    y = three.mean(1) if channel == "mean" else three[:, channel]
    np.testing.assert_allclose(values["logmel"], featstore.extract(y, SR, "logmel"), atol=1e-3)


def test_the_image_averages_channels_at_16_khz_whatever_the_store_does():
    path = write("pump/a.wav", np.stack([sound(seed, sr=44_100) for seed in range(2)], 1), 44_100)
    build(features="logmel,pcen-image")
    (values,) = contents("pump.zarr").values()
    expected = featstore.extract(librosa.load(path, sr=SR)[0], SR, "pcen-image")
    np.testing.assert_allclose(values["pcen-image"], expected, atol=1e-4)
    assert len(values["logmel"]) == 44


def test_bad_files_are_named_and_the_rest_is_built(shell):
    write_many("pump", 3)
    Path("pump/empty.wav").touch()
    Path("pump/text.wav").write_text("not audio at all")
    write("pump/headeronly.wav", np.zeros(0))
    write("pump/nan.wav", np.full(999, np.nan), subtype="FLOAT")
    Path("pump/dangling.wav").symlink_to("nowhere")
    for ignored in ("._000.wav", "__MACOSX/000.wav", "000.wav.bak"):
        write(f"pump/{ignored}", format="WAV")
    for cached in (0, 3):
        ran = shell("featstore build --root pump --features logmel")
        assert ran.code == 1
        assert f"{3 - cached} extracted, {cached} cached, 0 removed, 5 failed" in ran.out
        for name, cause in (("empty", "is empty"), ("text", "cannot be decoded"), ("nan", "holds NaN")):
            assert f"pump/{name}.wav: it {cause}" in ran.err


def test_no_store_is_made_from_bad_files_alone():
    Path("pump").mkdir()
    Path("pump/empty.wav").touch()
    assert counts(build()) == (0, 0, 0, 1)
    assert not Path("pump.zarr").exists()


def test_any_characters_in_names(shell):
    names = ["größe 泵 🎧.wav", 'a,b;"c"\'.wav', "[red]x|y.wav", "new\nline.wav", os.fsdecode(b"\xe9.wav")]
    for seed, name in enumerate(names):
        write(f"pump/id [1]*/{name}", sound(seed))
    assert shell("featstore build --root pump --features logmel").code == 0
    assert {clip.path for clip in contents("pump.zarr")} == {f"id [1]*/{name}" for name in names}
    assert shell("featstore verify pump.zarr").code == 0


def test_mixed_rates_are_refused_before_anything_is_built_then_resampled(shell):
    write("pump/a.wav")
    path = write("pump/b.wav", sr=44_100)
    ran = shell("featstore build --root pump --features logmel")
    assert (ran.code, Path("pump.zarr").exists()) == (1, False)
    assert "pump/b.wav is 44100 Hz" in ran.err
    assert "--sr 16000" in ran.err
    build(sr=SR)
    write("pump/c.wav", sr=8000)
    assert counts(build()) == (1, 2, 0, 0)
    expected = featstore.extract(librosa.load(path, sr=SR)[0], SR, "logmel")
    np.testing.assert_allclose(list(contents("pump.zarr").values())[1]["logmel"], expected, atol=1e-3)


def test_a_later_file_at_another_rate_is_refused():
    write("pump/a.wav")
    build()
    write("pump/b.wav", sr=48_000)
    with pytest.raises(featstore.FeatstoreError, match="--sr 16000"):
        build()
    assert counts(build(sr=SR)) == (1, 1, 0, 0)


def test_a_rate_too_low_names_the_remedy_and_the_remedy_verifies(shell):
    write("pump/a.wav", sr=8000)
    message = "Error: pump/a.wav is 8000 Hz, but 'mixed' needs more than 12800 Hz. Resample with --sr 16000.\n"
    assert shell("featstore build --root pump").err.replace(f"{Path.cwd()}/", "").endswith(message)
    assert shell("featstore build --root pump --sr 16000").code == 0
    assert shell("featstore verify pump.zarr").code == 0


@pytest.mark.parametrize(
    ("level", "wobble", "subtype"),
    [(0, 0, "PCM_16"), (0.25, 2**-15, "PCM_16"), (0, 2**-23, "PCM_24"), (0, 1e-9, "FLOAT")],
)
def test_a_dead_microphone_is_reported_and_is_not_normal(level, wobble, subtype, caplog):
    write("pump/quiet.wav", sound(0) * 1e-4, subtype="PCM_24")
    write("pump/dead.wav", level + wobble * np.tile([-1.0, 0, 1], 3000), subtype=subtype)
    build()
    assert "1 silent clip(s), never used as normal: dead.wav" in caplog.text
    assert [(c.label, c.split) for c in contents("pump.zarr") if c.silent] == [(None, "test")]


@pytest.mark.parametrize(
    ("seconds", "window", "ends"),
    [(60, None, [60]), (64, None, [10, 20, 30, 40, 50, 64]), (66, None, [*range(10, 61, 10), 66]), (5, 2, [2, 4, 5])],
)
def test_windows_cover_the_recording(seconds, window, ends):
    y = sound(0, seconds)
    write("pump/a.wav", y)
    build(window=window)
    stored = contents("pump.zarr")
    assert [(clip.start, clip.end) for clip in stored] == list(zip([0, *ends], ends, strict=False))
    for clip, values in stored.items():
        part = y[round(clip.start * SR) : round(clip.end * SR)]
        np.testing.assert_allclose(values["logmel"], featstore.extract(part, SR, "logmel"), atol=1e-3)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3"])
def test_windows_of_a_compressed_file_join_seamlessly(name):
    path = write(name, sound(0, 7))
    np.testing.assert_allclose(samples(path, 1)[:, 0], soundfile.read(path, dtype="float32")[0], atol=1e-6)


def test_a_long_recording_is_never_held_whole():
    path = write("a.wav", np.tile(sound(0, 10), 90))
    tracemalloc.start()
    windows = sum(1 for _ in decode(find_audio(path)[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert windows == 90
    assert peak < path.stat().st_size / 5


def test_a_recording_that_grew_costs_only_its_new_windows():
    write("pump/a.wav", sound(0, 9)[: 6 * SR])
    build(window=1)
    write("pump/a.wav", sound(0, 9))
    assert counts(build()) == (3, 6, 0, 0)
    assert counts(build(window=3)) == (3, 0, 0, 0)


def test_archives_are_read_in_place_and_not_again_once_unpacked():
    for level in ("0", "6"):
        for label in ("normal", "abnormal"):
            write_many(f"loose/{level}_dB_fan/fan/id_00/{label}", 2)
        zipped(f"data/{level}_dB_fan.zip", f"loose/{level}_dB_fan")
    build("loose", "expected")
    assert counts(build("data")) == (8, 0, 0, 0)
    found = {clip._replace(path=clip.path.replace(".zip", "")): v for clip, v in contents("fan.zarr").items()}
    assert_same(found, contents("expected/fan.zarr"))
    Path("loose/0_dB_fan").rename("data/0_dB_fan")
    assert counts(build("data")) == (0, 8, 0, 0)
    assert len(contents("fan.zarr")) == 8


def test_a_zipped_folder_of_ones_own():
    write_many("made/ok", 2)
    zipped("pump.zip", "made", "pump/")
    build("pump.zip")
    assert {(clip.id, clip.label) for clip in contents("pump.zarr")} == {("id_00", "normal")}


def test_a_broken_archive_is_skipped_and_named(caplog):
    write_many("pump", 1)
    Path("pump/more.zip").write_bytes(b"PK\x03\x04 cut off")
    assert counts(build()) == (1, 0, 0, 1)
    assert "more.zip: it is not a whole zip" in caplog.text


def test_relabelling_an_unpacked_file_does_not_bring_its_zipped_copy_back():
    paths = write_many("pump/day/ok", 3)
    zipped("pump/day.zip", "pump/day")
    Path("pump/day/bad").mkdir()
    paths[1].rename("pump/day/bad/001.wav")
    build()
    assert [clip.label for clip in contents("pump.zarr")] == ["anomaly", "normal", "normal"]


def test_an_rf64_from_a_pipe():
    path = write("a.wav", sound(0), format="RF64")
    data = path.read_bytes()
    path.write_bytes(data[:20] + bytes(24) + data[44:])
    np.testing.assert_array_equal(samples(path)[:, 0], sound(0))


@pytest.mark.parametrize("zipped_up", [False, True])
def test_an_mp3_without_a_length_is_read_to_its_end(zipped_up):
    path = write("pump/a.mp3", np.concatenate([sound(0, 1), np.zeros(9 * SR, np.float32), sound(1, 1)]))
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], 100) :])  # less its first frame, the Xing header
    assert soundfile.info(path).frames < 10 * SR
    zipped("pump.zip", "pump")
    decoded = samples("pump.zip" if zipped_up else path)
    assert len(decoded) >= 11 * SR
    assert decoded[-SR:].std() > 0.1


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_files_joined_end_to_end_are_not_cut_short_in_silence(name, caplog):
    parts = [write(name, sound(seed, 5)).read_bytes() for seed in range(2)]
    write_many("pump", 1)
    Path("pump", name).write_bytes(b"".join(parts))
    assert build().failed == 1
    assert "joined end to end" in caplog.text


@pytest.mark.parametrize("codec", ["ZIP_LZMA", "ZIP_ZSTANDARD"])
def test_a_damaged_member_of_any_codec_stops_no_build(codec, caplog):
    with zipfile.ZipFile("pump.zip", "w", getattr(zipfile, codec)) as archive:
        for path in write_many("pump", 2):
            archive.write(path)
    data = bytearray(Path("pump.zip").read_bytes())
    start = 30 + len("pump/000.wav")  # of the first member's data
    data[start + 4 : start + 40] = b"\xff" * 36
    Path("pump.zip").write_bytes(data)
    assert counts(build("pump.zip")) == (1, 0, 0, 1)
    assert "000.wav: it cannot be unpacked" in caplog.text
