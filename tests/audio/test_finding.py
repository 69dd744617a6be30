"""Nothing that may be audio is passed over in silence, and nothing else makes a noise."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from featstore import datasets
from featstore.audio.files import find_audio
from tests.audio.test_files import zipped
from tests.support import build, counts, encoded, sound, write, write_many

PCM = (sound(0) * 32768).astype("<i2").tobytes()
HARMLESS = {
    "README": "Aufnahmen aus Köln. 泵\n".encode() * 99,
    "ids.list": b"ID3,left\n",
    "labels.tab": "path\tlabel\n".encode("utf-16"),
    "labels.csv": "größe".encode("cp1252"),
    "photo.JPG": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
    "photo.heic": b"\0\0\0\x18ftypheic\0\0\0\0",
    "notes.xlsx": b"PK\3\4\0\0",
    "Thumbs.db": b"\xd0\xcf\x11\xe0\0\0",
    ".DS_Store": b"\0\0\0\1Bud1",
    "done": b"",
}


@pytest.fixture(params=["loose", "zipped"])
def found(request):
    def find(files):
        Path("pump").mkdir()
        with zipfile.ZipFile("pump.zip", "w") as archive:
            for name, data in files.items():
                Path("pump", name).write_bytes(data)
                archive.writestr(name, data)
        audio, skipped = find_audio(Path("pump" if request.param == "loose" else "pump.zip"))
        return [file.path for file in audio], {Path(location).name: reason for location, reason in skipped.items()}

    return find


def test_audio_under_any_name_is_found_and_other_files_make_no_noise(found, caplog):
    audio = {
        f"{form}{end}": encoded(sound(0), format=form)
        for form in ("AU", "CAF", "MP3", "W64", "WAV")
        for end in ("", ".txt")
    }
    assert found(audio | HARMLESS) == (list(audio), {})
    assert caplog.text == ""


@pytest.mark.parametrize(("name", "remedy"), [("a.pcm", "Convert"), ("a.tar.gz", "Unpack"), ("a.7z", "Unpack")])
def test_audio_that_cannot_be_read_is_skipped_with_a_remedy(found, name, remedy):
    audio, skipped = found({name: PCM})
    assert (audio, remedy in skipped[name]) == ([], True)


def test_a_file_of_no_known_kind_is_named_but_is_no_failure(found, caplog):
    quiet_8_bit = np.random.default_rng(0).integers(126, 131, 999, np.uint8).tobytes()
    assert found({"REC001": PCM, "take.dat": quiet_8_bit}) == ([], {})
    assert ("REC001" in caplog.text, "take.dat" in caplog.text) == (True, True)


def test_a_zip_inside_a_zip_is_named():
    write_many("made", 1)
    zipped("outer/inner.zip", "made")
    zipped("outer.zip", "outer")
    assert "inside an archive" in find_audio(Path("outer.zip"))[1]["outer.zip/inner.zip"]


def test_links_and_folders_that_cannot_be_followed_are_named_and_the_rest_is_built(monkeypatch, caplog):
    write_many("pump", 2)
    write("pump/locked/a.wav")
    for name, target in {"loop": "loop", "loop.wav": "loop.wav", "drive": "/unmounted", "notes.txt": "gone"}.items():
        Path("pump", name).symlink_to(target)
    Path("pump/parent").symlink_to(".")
    scandir = os.scandir

    def refusing(path):  # root may read any folder
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert counts(build()) == (2, 0, 0, 4)
    for name in ("locked", "loop", "loop.wav", "drive"):
        assert f"pump/{name}: it cannot be read (" in caplog.text


def recordings(root):
    (members,) = datasets.scan(Path(root)).machines.values()
    return members


@pytest.mark.parametrize("inner", ["", "ok/", "fan/id_00/normal/"])
@pytest.mark.parametrize("place", ["", "day/"])
def test_one_unpacked_file_hides_only_its_own_zipped_copy(inner, place):
    paths = write_many("made", 10)
    zipped("data/day.zip", "made", inner)
    Path(f"data/{place}{inner}").mkdir(parents=True, exist_ok=True)
    shutil.copy(paths[3], f"data/{place}{inner}")
    members = recordings("data")
    assert sorted(Path(r.path).name for r in members) == [path.name for path in paths]
    assert (len({r.id for r in members}), sum(r.files[0].member is None for r in members)) == (1, 1)


@pytest.mark.parametrize("name", ["003.wav", "rattle.wav"])
def test_the_only_unpacked_file_can_be_relabelled(name):
    paths = write_many("made/ok", 10)
    zipped("data/day.zip", "made")
    Path("data/day/bad").mkdir(parents=True)
    shutil.copy(paths[3], f"data/day/bad/{name}")
    assert sorted(r.label for r in recordings("data")) == ["anomaly"] + ["normal"] * 9


def test_another_recording_with_the_same_name_size_and_start_hides_nothing():
    for folder in ("made", "data"):
        write(f"{folder}/a.wav", np.concatenate([np.zeros(20_000), sound(folder)]))
    zipped("data/day.zip", "made")
    assert len(recordings("data")) == 2
