"""What a folder or a bucket promises the writer."""

import errno
import os
import stat
from pathlib import Path

import pytest

from featstore.internal.paths import write_atomically
from featstore.store.places import place_at


@pytest.fixture
def events(monkeypatch):
    """Each rename's target and each synced folder, in order."""
    seen, fsync, replace = [], os.fsync, os.replace

    def syncing(descriptor):
        folders = (Path(), *Path().rglob("*/"))
        seen.extend(f"sync {path}" for path in folders if os.path.samestat(path.stat(), os.fstat(descriptor)))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", lambda old, new: (replace(old, new), seen.append(os.path.relpath(new))))
    return seen


def test_each_changed_folder_is_synced_once_before_the_record(events):
    place = place_at("new/out/a.zarr")
    with place.locked(print):
        place.create(b"{}")
        assert {"sync .", "sync new"} < set(events)
        assert events[-2:] == ["new/out/a.zarr", "sync new/out"]
        Path("new/out/a.zarr/id/moved").mkdir(parents=True)
        events.clear()
        for index in range(3):
            place.write(f"id/written/c.{index}.0", b"rows")
        place.move("id/written/c.2.0", "id/moved/c.0.0")
        place.write("zarr.json", b"{ }")
    steps = [event.replace("new/out/a.zarr", "") for event in events[4:]]
    assert sorted(steps[:-2]) == ["sync ", "sync /id", "sync /id/moved", "sync /id/written"]
    assert steps[-2:] == ["/zarr.json", "sync "]


def failing_on_folders(monkeypatch, number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EACCES])
def test_a_file_system_may_refuse_to_sync_a_folder(monkeypatch, number):
    failing_on_folders(monkeypatch, number)
    write_atomically(Path("a"), b"kept")
    assert Path("a").read_bytes() == b"kept"


def test_a_disk_that_fails_to_sync_gets_no_record(monkeypatch):
    place = place_at("a.zarr")
    place.create(b"old")
    place.write("id/c.0.0", b"rows")
    failing_on_folders(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        place.write("zarr.json", b"new")
    assert place.read("zarr.json") == b"old"


@pytest.mark.parametrize("conflicts", [3, 99])
def test_an_s3_conflict_is_retried_and_never_taken_for_another_writer(monkeypatch, conflicts):
    s3fs = pytest.importorskip("s3fs", reason="needs the s3 extra")
    from botocore.exceptions import ClientError

    from featstore.store.places import objects

    answers = iter(range(conflicts, -1, -1))

    def call(self, method, **arguments):
        assert (method, arguments["IfMatch"]) == ("put_object", "old")
        if next(answers):
            error = {"Code": "ConditionalRequestConflict", "Message": "A conflicting operation is in progress."}
            raise s3fs.errors.translate_boto_error(ClientError({"Error": error}, "PutObject"))
        return {"ETag": "new"}

    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", call)
    monkeypatch.setattr(objects, "_filesystem", lambda *_: s3fs.S3FileSystem(skip_instance_cache=True))
    monkeypatch.setattr(objects.time, "sleep", lambda _: None)
    if conflicts == 3:
        assert objects.Objects("bucket").swap("key", b"", "old") == "new"
    else:
        with pytest.raises(OSError, match="conflicting operation"):
            objects.Objects("bucket").swap("key", b"", "old")
