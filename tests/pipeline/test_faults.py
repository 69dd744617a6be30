"""Kills, a full disk, damage, and builds and readers at the same time."""

import errno
import multiprocessing
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr

import featstore
from featstore import DamagedError, StoreError
from featstore.pipeline import execution
from featstore.store import chunks
from tests.support import SR, assert_same, build, contents, counts, files, sound, write, write_many

SMALL = [(chunks, "_CHUNK_BYTES", 12_000), (execution, "_COMMIT_SECONDS", 0), (execution, "_COMMIT_SHARE", 1e9)]


@pytest.fixture(autouse=True)
def _small_chunks_and_a_commit_per_clip(monkeypatch):
    for setting in SMALL:
        monkeypatch.setattr(*setting)


class Killed(BaseException):
    pass


def build_until(step, error, **options):
    """A build in which every change to the disk fails from the given one on. Says whether it got to the end."""
    steps = count()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            real = getattr(Path, name)

            def failing(path, *more, real=real, name=name, **keywords):
                spared = isinstance(error, OSError) and name != "replace"
                if not spared and path.suffix != ".lock" and next(steps) >= step:
                    raise error
                return real(path, *more, **keywords)

            patch.setattr(Path, name, failing)
        try:
            build(**options)
        except Killed:
            return False
    return True


class World:
    """Recordings that change at random, and what their values must be."""

    def __init__(self, seed, *, prune=True):
        self.prune, self.stored = prune, set()  # every clip that the store has listed since it last could drop any
        self.rng, self.numbers, self.n_mels = random.Random(seed), count(), 128
        self.sounds = {}  # every sound that each path has ever held
        for _ in range(8):
            self.record(self.new_path())

    def new_path(self):
        folder = Path("pump", self.rng.choice("ab"), self.rng.choice(["ok", "ok", "bad"]))
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{next(self.numbers)}.wav"

    def record(self, path, y=None):
        y = sound(next(self.numbers), self.rng.choice([0.2, 0.5, 0.9, 2.2])) if y is None else y
        self.sounds.setdefault(path, []).append(y)
        write(path, y)

    def change(self):
        paths = sorted(Path("pump").rglob("*.wav"))
        path, action = (
            self.rng.choice(paths),
            self.rng.choice(["add", "add", "edit", "rename", "copy", "delete", "set"]),
        )
        if action in ("add", "edit"):
            self.record(path if action == "edit" else self.new_path())
        if action in ("rename", "copy"):
            self.record(self.new_path(), self.sounds[path][-1])
        if action in ("rename", "delete") and len(paths) > 3:
            path.unlink()
        if action == "set":
            self.n_mels = self.rng.choice([40, 64, 128])

    @property
    def options(self):
        return {"params": {"logmel": {"n_mels": self.n_mels}}, "window": 1, "prune": self.prune}

    def assert_whole(self):
        """Every clip that the store shows is the whole, right value of something that its file has held."""
        if not Path("pump.zarr").exists():
            return
        store = featstore.open("pump.zarr")
        for clip in store.clips():
            value, n_mels = store.read(clip, "logmel"), store.recipe("logmel").params["n_mels"]
            sounds = self.sounds[Path("pump", clip.path.partition("~")[0])]
            parts = [y[round(clip.start * SR) : round(clip.end * SR)] for y in sounds]
            expected = (featstore.extract(y, SR, "logmel", n_mels=n_mels) for y in reversed(parts) if len(y))
            assert any(value.shape == x.shape and np.allclose(value, x, atol=1e-3) for x in expected)

    def harm(self):
        """Delete, overwrite, empty or restore one recording or many."""
        paths = sorted(self.sounds)
        action = self.rng.choice(["delete", "overwrite", "empty", "restore"])
        for path in self.rng.sample(paths, self.rng.choice([1, 1, len(paths) // 2])):
            if action == "delete":
                path.unlink(missing_ok=True)
            elif action == "empty":
                path.write_bytes(b"")
            else:
                self.record(path, self.rng.choice(self.sounds[path]) if action == "restore" else None)
        self.record(self.new_path())

    def assert_nothing_lost(self):
        """Every value that the store has ever shown can still be read, bit for bit."""
        if Path("pump.zarr").exists():
            store = featstore.open("pump.zarr")
            values = {store.read(clip, "logmel").tobytes() for clip in store.clips() + store.set_aside}
            assert self.stored <= values
            self.stored = values

    def assert_ends_like_a_clean_build(self):
        build(**self.options | {"prune": True})
        shutil.rmtree("clean", ignore_errors=True)
        build(out="clean", **self.options)
        assert_same(contents("pump.zarr"), contents("clean/pump.zarr"))
        assert files("pump.zarr").keys() == files("clean/pump.zarr").keys()


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_and_kills_end_equal_to_a_clean_build(seed):
    world = World(seed)
    for turn in range(15):
        for _ in range(world.rng.randint(1, 3)):
            world.change()
        build_until(int(world.rng.expovariate(1 / 25)), Killed(), **world.options)
        world.assert_whole()
        if turn % 5 == 4:
            world.assert_ends_like_a_clean_build()


@pytest.mark.parametrize("seed", range(8))
def test_without_prune_random_harm_and_kills_lose_no_stored_value(seed):
    world, fates = World(seed, prune=False), set()
    for _ in range(20):
        world.harm()
        if build_until(int(world.rng.expovariate(1 / 40)), Killed(), **world.options):
            about = featstore.info("pump.zarr")
            assert not about["unfinished"]
            fates |= {fate for fate in ("archived", "set_aside") if about[fate]}
        world.assert_whole()
        world.assert_nothing_lost()
    assert fates
    world.assert_ends_like_a_clean_build()


@pytest.mark.parametrize("before", [0, 5])
def test_a_killed_build_is_marked_until_one_finishes(before, shell):
    if write_many("pump", before):
        build()
    write_many("pump", 20, before)
    assert not build_until(12, Killed())
    assert "unfinished" in shell("featstore info pump.zarr").out
    build()
    assert "unfinished" not in shell("featstore info pump.zarr").out


def test_a_kill_does_not_change_whether_lost_clips_are_few_or_many():
    paths = write_many("pump", 20)
    build()
    for path in paths:
        write(path, sound(("new", path)))
    assert not build_until(8, Killed())
    assert (build().archived, len(contents("pump.zarr"))) == (20, 40)


def test_a_change_of_window_survives_a_kill_and_a_second_change():
    for name in "abc":
        write(f"pump/{name}.wav", sound(name, 4))
    build()
    assert not build_until(25, Killed(), window=0.5)
    result = build(window=1)
    assert (result.archived, result.set_aside, len(contents("pump.zarr"))) == (0, 0, 12)


@pytest.mark.parametrize("n_mels", [128, 64])
def test_a_kill_at_every_step_of_one_build(n_mels):
    world = World(0)
    build(**world.options)
    shutil.copytree("pump.zarr", "before.zarr")
    sorted(world.sounds)[0].unlink()
    world.record(world.new_path())
    world.n_mels = n_mels
    for step in count():
        shutil.rmtree("pump.zarr")
        shutil.copytree("before.zarr", "pump.zarr")
        if build_until(step, Killed(), **world.options):
            break
        world.assert_whole()
        assert len({clip.path for clip in featstore.open("pump.zarr").clips()}) >= 8
        if step % 4 == 0:
            world.assert_ends_like_a_clean_build()
    assert step > 10


def _build_and_say_so(folder, options, started):
    os.chdir(folder)
    for setting in SMALL:
        setattr(*setting)
    featstore.extract(sound(0), SR, "logmel")
    started.send(True)
    build(**options)


def start_build(options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "featstore.compute.tensors", "featstore.pipeline.building"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_build_and_say_so, args=(Path.cwd(), options, theirs))
    process.start()
    assert ours.poll(120)
    return process


def test_real_kills_lose_nothing():
    """``python -m bench soak`` does this a thousand times."""
    world, kills, longest = World(1), 0, 0.1
    while kills < 20:
        world.change()
        before = featstore.open("pump.zarr").clips() if Path("pump.zarr").exists() else []
        process = start_build(world.options)
        time.sleep(world.rng.uniform(0, longest))
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        kills += process.exitcode == -9
        longest *= 1.1 if process.exitcode else 0.7  # keeps the kills spread over the whole build on any machine
        world.assert_whole()
        after = {clip.path for clip in featstore.open("pump.zarr").clips()} if before else set()
        unedited = {clip.path for clip in before if len(world.sounds.get(Path("pump", clip.path), ())) == 1}
        assert {path for path in unedited if Path("pump", path).exists()} <= after
    world.assert_ends_like_a_clean_build()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_after_ctrl_c_or_a_full_disk_the_next_build_resumes(error):
    write_many("pump", 20)
    with pytest.raises(StoreError if isinstance(error, OSError) else KeyboardInterrupt):
        build_until(30, error)
    done = len(contents("pump.zarr"))
    assert 0 < done < 20
    assert counts(build()) == (20 - done, done, 0, 0)


def test_a_long_recording_resumes_in_its_middle():
    write("pump/long.wav", sound(0, 20))
    assert not build_until(40, Killed(), window=1)
    done = len(contents("pump.zarr"))
    assert 0 < done < 20
    assert counts(build()) == (20 - done, done, 0, 0)


def test_a_kill_does_not_let_the_first_half_of_a_broken_recording_train():
    write("pump/a.wav")
    path = write("pump/long.flac", sound(0, 40))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert not build_until(40, Killed(), window=1)
    assert len(contents("pump.zarr")) > 1
    assert build().failed == 1
    assert [clip.path for clip in contents("pump.zarr")] == ["a.wav"]


@pytest.mark.parametrize("window", [1, 2])
def test_a_kill_at_any_step_leaves_no_old_window_of_a_grown_recording_in_use(window):
    for name in "ab":
        write(f"pump/{name}.wav", sound(name, 5)[: round(2.2 * SR)])
    build(out="before", window=1)
    for name in "ab":
        write(f"pump/{name}.wav", sound(name, 5))
    build(out="clean", window=window)
    for step in count(0, 3):
        shutil.rmtree("pump.zarr", ignore_errors=True)
        shutil.copytree("before/pump.zarr", "pump.zarr")
        if build_until(step, Killed(), window=window):
            break
        build(window=window)
        assert_same(contents("pump.zarr"), contents("clean/pump.zarr"))
    assert step > 10


def test_a_grown_recording_resumes_in_its_middle():
    write("pump/long.wav", sound(0, 20)[: 3 * SR])
    build(window=1)
    write("pump/long.wav", sound(0, 20))
    assert not build_until(40, Killed())
    result = build()
    assert 0 < result.extracted < 17
    assert (result.set_aside, len(contents("pump.zarr"))) == (0, 20)


def test_a_change_of_settings_stays_hidden_until_complete_and_then_resumes():
    write_many("pump", 20)
    build()
    before = contents("pump.zarr")
    assert not build_until(20, Killed(), params={"logmel": {"n_mels": 64}}, features="mfcc")
    assert_same(contents("pump.zarr"), before)
    assert 0 < build().extracted < 20
    assert {(v["logmel"].shape, v["mfcc"].shape) for v in contents("pump.zarr").values()} == {((16, 64), (16, 40))}


@pytest.mark.parametrize("n_mels", [128, 40])
def test_going_back_on_an_unfinished_change_shows_whole_clips_only(n_mels):
    write_many("pump/b", 9)
    build()
    write_many("pump/a", 3)
    assert not build_until(14, Killed(), params={"logmel": {"n_mels": 64}})
    for step in count():
        finished = build_until(step, Killed(), params={"logmel": {"n_mels": n_mels}})
        assert len(contents("pump.zarr")) >= 9
        if finished:
            break
    assert [values["logmel"].shape for values in contents("pump.zarr").values()] == [(16, n_mels)] * 12


def test_builds_at_the_same_time_take_turns():
    write_many("pump", 30)
    processes = [start_build({"features": name}) for name in ("logmel", "mfcc", "mel")]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    build(out="clean", features="logmel,mfcc,mel")
    assert_same(contents("pump.zarr"), contents("clean/pump.zarr"))


def test_readers_during_builds_get_right_values_even_as_they_move():
    paths = write_many("pump", 40)
    build()
    expected = {clip.path: values["logmel"] for clip, values in contents("pump.zarr").items()}
    old, finished = featstore.open("pump.zarr"), threading.Event()

    def read():
        while not finished.is_set():
            for store in (old, featstore.open("pump.zarr")):
                for clip in store.clips()[-20:]:
                    np.testing.assert_array_equal(store.read(clip, "logmel"), expected[clip.path])

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for path in paths[:4]:
                path.unlink()
                assert build(prune=True).removed == 1
        finally:
            finished.set()
    assert [reader.exception() for reader in readers] == [None, None]
    with pytest.raises(StoreError, match="removed"):
        old.read(old.clips()[0], "logmel")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "missing": Path.unlink,
    "flipped": flip,
    "emptied": lambda path: path.write_bytes(b""),
    "swapped": lambda path: shutil.copy(path.with_name("c.1.0"), path),
}


@pytest.mark.parametrize("index", [0, 4, 6])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_found_and_repaired(kind, index, shell):
    write_many("pump", 10)
    build()
    before, chunk = contents("pump.zarr"), f"pump.zarr/id_00/logmel/c.{index}.0"
    DAMAGE[kind](Path(chunk))
    with pytest.raises(DamagedError, match=chunk):
        contents("pump.zarr")
    ran = shell("featstore verify pump.zarr --sample 0")
    assert (ran.code, chunk in ran.out) == (1, True)
    assert 0 < build().extracted <= 3
    assert_same(contents("pump.zarr"), before)
    assert np.isfinite(zarr.open_array("pump.zarr/id_00/logmel")[:]).sum() == 10 * 16 * 128


def test_decay_that_no_timestamp_shows_is_repaired_after_verify():
    write_many("pump", 10)
    build()
    flip(Path("pump.zarr/id_00/logmel/c.2.0"))
    time.sleep(0.05)
    Path("pump.zarr/zarr.json").touch()
    assert build().extracted == 0
    assert list(featstore.verify("pump.zarr", sample=0).damaged) == ["id_00/logmel/c.2.0"]
    assert build().extracted > 0
    assert featstore.verify("pump.zarr").ok


def test_damage_without_audio_stays_an_error_until_the_audio_is_back():
    write_many("pump/a", 5)
    write_many("pump/b", 1)
    build()
    Path("pump/a").rename("shelf")
    flip(Path("pump.zarr/a/logmel/c.3.0"))
    for number in range(2):
        write(f"pump/a/new{number}.wav")
        assert list(build().stores[0].failures) == ["pump.zarr/a/logmel/c.3.0"]
    shutil.copytree("shelf", "pump/a", dirs_exist_ok=True)
    assert counts(build()) == (1, 7, 0, 0)
    assert featstore.verify("pump.zarr").ok
