from pathlib import Path

import pytest

from featstore import FeatstoreError, datasets
from tests.support import build, contents, counts, write, write_many

CLEAN = "path,machine,id,label,split\nwav/größe.wav,pump,01,ok,train\nwav/b.wav,pump,02,1,\nwav/c.wav,pump,02,,test\n"


def read(text, encoding="utf-8"):
    Path("list.csv").write_bytes(text.encode(encoding))
    (recordings,) = datasets.scan(Path("list.csv")).machines.values()
    return [(r.path, r.machine, r.id, r.label, r.split) for r in recordings]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", ";"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ", "), "utf-8"),
        (CLEAN.replace("path,machine,id,label", "Path,MACHINE,ID,Label").replace("ok,train", "OK,Train"), "utf-8"),
        ("sep=;\nRecordings, March;;\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;;;\n\n"), "utf-8"),
        (CLEAN.replace("wav/", ".\\wav\\").replace(",1,", ",1.0,"), "utf-8"),
        (CLEAN.replace("c.wav,pump", "c.wav,PUMP"), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
    ],
)
def test_as_spreadsheets_save_it(text, encoding):
    assert read(text, encoding) == [
        ("wav/b.wav", "pump", "02", "anomaly", None),
        ("wav/c.wav", "pump", "02", None, "test"),
        ("wav/größe.wav", "pump", "01", "normal", "train"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file\na.wav\n", "column named 'path'"),
        ("path,label\n\na.wav,worn\n", "line 3: 'worn' is not one of the labels"),
        ("path,split\na.wav,dev\n", "'dev' is not one of the splits"),
        ("path,condition\na.wav,bad\n", "'condition' but none named 'label'"),
        ("path,y\na.wav,0\nb.wav,1\n", "'y' but none named 'label'"),
        ("path,label\na.wav,ok\na.wav,bad\n", "again, differently"),
        ("path,label\na,b.wav,ok\n", "more cells"),
        ("path,label\n,ok\n", "no path"),
        ("path,id\na.wav,../x\n", "cannot name an ID"),
        ("path,machine\na.wav,../x\n", "cannot name a machine"),
        ("path\n", "lists no recordings"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(FeatstoreError, match=message):
        read(text)


def test_changed_labels_and_ids_cost_no_extraction():
    write_many("pump/wav", 2)
    write("pump/unlisted.wav")
    Path("pump/manifest.csv").write_text("path,id,label\nwav/000.wav,a,ok\nwav/001.wav,a,ok\nwav/typo.wav,a,ok\n")
    assert counts(build()) == (2, 0, 0, 1)
    Path("pump/manifest.csv").write_text("path,id,label\nwav/000.wav,a,bad\nwav/001.wav,b,ok\n")
    assert counts(build()) == (0, 2, 0, 0)
    assert [(clip.id, clip.label) for clip in contents("pump.zarr")] == [("a", "anomaly"), ("b", "normal")]


def test_labels_still_change_once_the_audio_is_archived():
    paths = write_many("pump", 2)
    for label in ("ok", "bad"):
        Path("pump/manifest.csv").write_text(f"path,label\n000.wav,{label}\n001.wav,ok\n")
        build()
        paths[0].unlink(missing_ok=True)
    assert [(clip.label, clip.archived) for clip in contents("pump.zarr")] == [("anomaly", True), ("normal", False)]
