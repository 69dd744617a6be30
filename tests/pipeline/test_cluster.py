"""Builds on real Dask worker processes."""

import json
import shutil
import socket
import sys
from itertools import count
from pathlib import Path

import pytest

pytest.importorskip("s3fs", reason="needs the s3 extra")

import featstore
from featstore import FeatstoreError
from featstore.pipeline import cluster as on_dask
from featstore.pipeline import cluster_worker, coordinator, execution
from featstore.store import upkeep
from featstore.store.places import bucket, place_at
from featstore.store.writer import Writer
from tests.servers import free_ports
from tests.support import assert_same, build, contents, counts, files, sound, write, write_many

pytestmark = pytest.mark.xdist_group("remote")
FEATURES = "stft,logmel,mixed"  # stft fills chunks, which workers write; the others' few rows go to the coordinator


@pytest.fixture
def plant():
    """Two IDs, with a long recording, a broken one, and the same audio within a share, across shares and across IDs."""
    for number in range(48):
        write(f"pump/{'ab'[number % 2]}/ok/{number:02d}.wav", sound(number, 3.9 + number % 5 / 100))
    for copy in ("a/ok/00-again.wav", "a/ok/99.wav", "b/ok/00.wav"):
        shutil.copy("pump/a/ok/00.wav", f"pump/{copy}")
    shutil.copy("pump/a/ok/46.wav", "pump/b/ok/00-last.wav")
    write("pump/b/bad/long.wav", sound("long", 65))
    Path("pump/a/ok/broken.wav").write_bytes(b"RIFF")
    assert counts(build(out="local", features=FEATURES)) == (59, 0, 0, 1)
    return contents("local/pump.zarr")


def at_clip(monkeypatch, number, action):
    stored, store = count(), execution.Execution._store

    def interrupted(self, *item):
        if next(stored) == number:
            action()
        store(self, *item)

    monkeypatch.setattr(execution.Execution, "_store", interrupted)


def test_a_build_that_loses_a_worker_half_way_equals_a_local_one(cluster, plant, monkeypatch, shell):
    monkeypatch.setattr(coordinator, "_SHARE_FILES", 3)
    at_clip(monkeypatch, 20, (victim := cluster.workers(2)[0]).kill)
    ran = shell(f"featstore build --root pump --features {FEATURES} --device cpu --json --scheduler {cluster.address}")
    assert victim.wait() == -9
    assert (ran.code, json.loads(ran.out)["extracted"]) == (1, 59)
    assert "Skipped pump/a/ok/broken.wav" in ran.err
    assert_same(contents("pump.zarr"), plant)
    assert files("pump.zarr").keys() == files("local/pump.zarr").keys()
    assert counts(build()) == (0, 59, 0, 1)


def test_an_interrupted_coordinator_resumes_whatever_its_workers_still_write(cluster, plant, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(execution, "_COMMIT_SECONDS", 0)
        patch.setattr(execution, "_COMMIT_SHARE", 1e9)
        at_clip(patch, 10, interrupt)
        build(features=FEATURES, scheduler=cluster.address)
    assert len(contents("pump.zarr")) == 10
    assert build(scheduler=cluster.address).cached >= 10
    assert_same(contents("pump.zarr"), plant)


def test_a_worker_that_lacks_the_audio_or_the_store_stops_the_build_and_costs_no_clip(cluster, monkeypatch):
    paths = write_many("pump", 5)
    build()
    before, absolute = contents("pump.zarr"), on_dask._absolute
    write(paths[0], sound("edited"))

    def unmounted(recording):
        return recording._replace(files=(absolute(recording).files[0]._replace(location=str(paths[0])),))

    for patched, message in (
        ((on_dask, "_absolute", unmounted), "cannot read pump/000.wav"),
        ((coordinator, "is_url", lambda _: True), "does not see pump.zarr"),  # which leaves the path relative
    ):
        with monkeypatch.context() as patch, pytest.raises(FeatstoreError, match=message):
            patch.setattr(*patched)
            build(scheduler=cluster.address)
        assert_same(contents("pump.zarr"), before)


def test_a_worker_with_a_stale_copy_or_without_featstore_stops_the_build(cluster, monkeypatch):
    write("pump/a.wav")
    write("stale/a.wav")
    absolute, probe = on_dask._absolute, cluster_worker.probe
    with monkeypatch.context() as patch:  # the worker finds the stale file where the coordinator finds its own
        stale = lambda r: r._replace(files=(r.files[0]._replace(location="stale/a.wav"),))  # noqa: E731
        patch.setattr(on_dask, "_absolute", lambda recording: absolute(stale(recording)))
        patch.setattr(cluster_worker, "probe", lambda _: probe("pump/a.wav"))
        with pytest.raises(FeatstoreError, match="has another file at"):
            build(scheduler=cluster.address)
    assert featstore.open("pump.zarr").clips() == []
    monkeypatch.setattr(on_dask, "_VERSION", "not_installed:VERSION")
    with pytest.raises(FeatstoreError, match=r"worker .* lacks this version of featstore"):
        build(scheduler=cluster.address)


def test_a_port_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(on_dask, "_CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(FeatstoreError, match="No Dask scheduler"):
        on_dask.Cluster(f"127.0.0.1:{mute.getsockname()[1]}")


def test_a_wrong_address_is_named(shell, monkeypatch):
    write("pump/a.wav")
    monkeypatch.setattr(on_dask, "_CONNECT_SECONDS", 0.2)
    silent = shell(f"featstore build --root pump --scheduler tcp://127.0.0.1:{free_ports(1)[0]}")
    assert (silent.code, "No Dask scheduler answers" in silent.err) == (1, True)
    malformed = shell("featstore build --root pump --scheduler nonsense://127.0.0.1")
    assert (malformed.code, "tcp://host:8786" in malformed.err) == (2, True)
    assert not Path("pump.zarr").exists()


def test_only_s3_needs_its_extra(monkeypatch):
    write("pump/a.wav")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    for name in ("bucket", "objects"):
        monkeypatch.delitem(sys.modules, f"featstore.store.places.{name}", raising=False)
    assert build().extracted == 1
    with pytest.raises(FeatstoreError, match=r"needs s3fs.*pip install '\.\[s3\]'"):
        featstore.build("pump", "s3://features")


def test_each_worker_of_a_machine_claims_another_card(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_worker, "_claims", claims := [])
    assert [cluster_worker.claim(tmp_path, ["a", "b", "c"]) for _ in range(4)] == [0, 1, 2, 0]
    claims[1].release()  # as when its worker dies
    assert cluster_worker.claim(tmp_path, ["c", "b"]) == 1


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_workers_write_the_chunks_and_a_later_build_adds_what_is_missing(where, cluster, plant, request, monkeypatch):
    out = request.getfixturevalue("s3").out if where == "s3" else "out"
    through_coordinator, put = [], Writer.put
    with monkeypatch.context() as patch:
        patch.setattr(upkeep, "_CHEAP_BYTES", 0)  # as in a large store, where small gaps stay
        patch.setattr(bucket, "DELETIONS", 20)
        patch.setattr(Writer, "put", lambda *arguments: (through_coordinator.append(arguments[1]), put(*arguments)))
        assert counts(build(out=out, features=FEATURES, scheduler=cluster.address)) == (59, 0, 0, 1)
    assert through_coordinator.count("stft") < 59 / 2
    assert_same(contents(f"{out}/pump.zarr"), plant)
    assert [key for key in place_at(f"{out}/pump.zarr").files() if key.startswith(".")] == []

    Path("pump/a/ok/02.wav").rename("pump/a/ok/renamed.wav")
    write("pump/a/ok/new.wav")
    assert counts(build(out=out, scheduler=cluster.address)) == counts(build(out="local")) == (1, 59, 0, 1)
    assert_same(contents(f"{out}/pump.zarr"), contents("local/pump.zarr"))
