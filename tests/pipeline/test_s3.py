"""Stores on a real S3 server."""

import logging
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr

pytest.importorskip("s3fs", reason="needs the s3 extra")

import featstore
from featstore import StoreError
from featstore.pipeline import execution
from featstore.store import chunks
from featstore.store.places import lease, place_at
from featstore.store.places.objects import Objects
from featstore.store.table import Table
from featstore.store.writer import writing
from tests.support import assert_same, assert_trains_alike, build, contents, counts, files, sound, write, write_many

pytestmark = pytest.mark.xdist_group("remote")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 24_000)


def assert_equals_a_local_build(s3, **options):
    build(out="local", **options)
    assert_same(contents(f"{s3.out}/pump.zarr"), contents("local/pump.zarr"))
    assert place_at(f"{s3.out}/pump.zarr").files().keys() == files("local/pump.zarr").keys()


def test_building_rebuilding_and_training_equal_those_on_disk(s3, shell):
    paths, store = write_many("pump/ok", 14) + write_many("pump/bad", 3), f"{s3.out}/pump.zarr"
    assert shell("featstore build --root pump --device cpu --out", f"{s3.out}/").out.startswith(
        f"{store}: 17 extracted"
    )
    assert_equals_a_local_build(s3, features="logmel,mixed")
    assert_trains_alike(store, "local/pump.zarr")
    plain = zarr.open_group(store, mode="r")["id_00/logmel"][:]
    np.testing.assert_array_equal(plain, zarr.open_array("local/pump.zarr/id_00/logmel")[:])

    paths[0].unlink()
    write(paths[1], sound("edited"))
    assert counts(build(out=store, prune=True)) == (1, 15, 2, 0)
    assert counts(build(out=store, params={"logmel": {"n_mels": 64}})) == (16, 0, 0, 0)
    assert_equals_a_local_build(s3, params={"logmel": {"n_mels": 64}}, prune=True)
    assert [key for key in s3.find(s3.out) if "pump.zarr/" not in key] == []


def test_a_kill_at_any_step_leaves_the_last_commit(s3, monkeypatch):
    monkeypatch.setattr(execution, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(execution, "_COMMIT_SHARE", 1e9)
    write_many("pump", 12)
    build(out="local")
    expected, call, shown = contents("local/pump.zarr"), Objects._call, []
    for step in count(1):
        steps = count()

        def dying(self, method, steps=steps, step=step, **arguments):
            if method == "put_object" and not arguments["Key"].endswith(".lock") and next(steps) >= step:
                raise KeyboardInterrupt
            return call(self, method, **arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Objects, "_call", dying)
            try:
                build(out=s3.out)
                break
            except KeyboardInterrupt:
                found = contents(f"{s3.out}/pump.zarr")
        assert_same(found, {clip: expected[clip] for clip in found})
        shown.append(len(found))
    assert shown == sorted(shown) and len(set(shown)) > 3
    assert_equals_a_local_build(s3)


def test_builds_at_the_same_time_take_turns(s3, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 6)
    write_many("pump", 8)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: build(out=s3.out, features=name), ["logmel", "mfcc", "mel"]))
    assert [result.extracted for result in results] == [8, 8, 8]
    assert_equals_a_local_build(s3, features="logmel,mfcc,mel")


def test_a_live_build_keeps_its_lock_and_one_that_stood_still_loses_it(s3, monkeypatch, caplog):
    monkeypatch.setattr(lease, "SECONDS", 1)
    write_many("pump", 3)
    store = f"{s3.out}/pump.zarr"
    with ThreadPoolExecutor() as pool, pytest.raises(StoreError, match="another has taken the store over"):  # noqa: SIM117
        with writing(store, Table("pump", "folder")) as writer:
            other = pool.submit(build, out=s3.out)
            time.sleep(2)
            assert not other.done()
            with writer.place._lease._renewing:
                assert other.result().extracted == 3
            writer.commit()
    assert ("featstore.store.writer", logging.WARNING) in [entry[:2] for entry in caplog.record_tuples]
    assert_equals_a_local_build(s3)


def test_a_record_that_changed_behind_the_lock_is_not_overwritten(s3):
    store = f"{s3.out}/pump.zarr"
    featstore.from_arrays(store, "embedding", np.ones((2, 3)))
    theirs = s3.cat_file(f"{store}/zarr.json") + b"\n"
    with pytest.raises(StoreError, match="changed its record"), writing(store, Table("", "")) as writer:
        s3.pipe_file(f"{store}/zarr.json", theirs)
        writer.table.clips.pop()
        writer.commit()
    assert s3.cat_file(f"{store}/zarr.json") == theirs


def test_a_write_that_is_sent_twice_succeeds(s3, monkeypatch):
    call = Objects._call

    def twice(self, method, **arguments):
        if method == "put_object":
            call(self, method, **arguments)
        return call(self, method, **arguments)

    write_many("pump", 3)
    with monkeypatch.context() as patch:
        patch.setattr(Objects, "_call", twice)
        build(out=s3.out)
    assert_equals_a_local_build(s3)


def test_a_server_that_ignores_conditions_is_refused(s3, monkeypatch):
    call = Objects._call

    def careless(self, method, **arguments):
        return call(self, method, **{key: value for key, value in arguments.items() if not key.startswith("If")})

    monkeypatch.setattr(Objects, "_call", careless)
    write("pump/a.wav")
    with pytest.raises(StoreError, match="ignores conditional writes"):
        build(out=s3.out)
    assert s3.find(s3.out) == []


def test_damage_is_found_and_repaired(s3):
    write_many("pump", 10)
    build(out=s3.out)
    store = f"{s3.out}/pump.zarr"
    s3.pipe_file(f"{store}/id_00/logmel/c.0.0", b"rot")
    s3.rm_file(f"{store}/id_00/logmel/c.2.0")
    assert list(featstore.verify(store, sample=0).damaged) == ["id_00/logmel/c.0.0", "id_00/logmel/c.2.0"]
    assert 0 < build(out=s3.out).extracted < 10
    assert_equals_a_local_build(s3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_on(s3):
    store = featstore.from_arrays(f"{s3.out}/pump.zarr", "embedding", np.ones((2, 3)))
    child = multiprocessing.get_context("fork").Process(target=store.read, args=(store.clips()[0], "embedding"))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_errors_name_their_cause(s3, shell, monkeypatch):
    write("pump/a.wav")
    s3.pipe_file(f"{s3.out}/pump.zarr/precious.txt", b"mine")
    for out, code, message in (
        (s3.out, 1, "exists and is not a store"),
        ("s3://", 2, "s3://BUCKET"),
        ("http://127.0.0.1:1/stores", 2, "cannot be written to"),
    ):
        ran = shell("featstore build --root pump --out", out)
        assert (ran.code, message in ran.err) == (code, True), ran.err
    assert "There is no store at" in shell("featstore info", f"{s3.out}/fan.zarr").err
    assert "no bucket 'absent'" in shell("featstore info s3://absent/fan.zarr").err
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "Set $AWS_ACCESS_KEY_ID" in shell("featstore info", f"{s3.out}/fan.zarr").err
    assert s3.cat_file(f"{s3.out}/pump.zarr/precious.txt") == b"mine"
    assert not list(Path().glob("s3:*"))
