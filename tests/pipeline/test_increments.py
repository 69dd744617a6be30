"""A rebuild computes only what is new, is never stale, and never costs a store its clips by mistake."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import featstore
from featstore import FeatstoreError, StoreError
from featstore.compute import engine
from tests.support import SR, assert_same, build, contents, counts, files, sound, write, write_many


@pytest.fixture
def computed(monkeypatch):
    """The feature of each value that is really computed."""
    names, analyse = [], engine.analyse

    def counting(y, lengths, recipes, frontend):
        names.extend([recipe.name for recipe in recipes] * len(y))
        return analyse(y, lengths, recipes, frontend)

    monkeypatch.setattr(engine, "analyse", counting)
    return names


def assert_like_a_clean_build(root="pump", **options):
    build(root, "clean", machine="pump", **options)
    assert_same(contents("pump.zarr"), contents("clean/pump.zarr"))
    build(root, machine="pump", prune=True)
    assert files("pump.zarr").keys() == files("clean/pump.zarr").keys()


def test_an_unchanged_rebuild_writes_nothing(pump, computed):
    before = {path: path.stat().st_ino for path in Path("pump.zarr").rglob("*")}
    assert counts(build()) == (0, 20, 0, 0)
    assert {path: path.stat().st_ino for path in Path("pump.zarr").rglob("*")} == before
    assert computed == []


def test_added_edited_and_removed(pump, computed):
    write("pump/a/ok/new.wav")
    status = pump[3].stat()
    write(pump[3], sound("edited"))
    os.utime(pump[3], ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and time, as cp -p leaves them
    pump[4].unlink()
    assert counts(build()) == (2, 18, 2, 0)
    assert computed == ["logmel"] * 2
    assert_like_a_clean_build()


def test_renames_swaps_relabelling_and_re_encoding_cost_nothing(pump, computed):
    Path("pump/b").rename("pump/c")
    Path("pump/a/bad").mkdir()
    pump[0].rename("pump/a/bad/worn.wav")
    pump[1].rename("swap")
    pump[2].rename(pump[1])
    Path("swap").rename(pump[2])
    write(pump[5].with_suffix(".flac"), sound(pump[5]))
    pump[5].unlink()
    assert counts(build()) == (0, 20, 0, 0)
    assert computed == []
    assert_like_a_clean_build()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("rearranged", [False, True])
def test_a_moved_root_costs_nothing(pump, computed, move, rearranged):
    move("pump", "elsewhere")
    if rearranged:
        for id_ in "ab":
            Path(f"elsewhere/{id_}/ok").rename(f"elsewhere/{id_}/good")
    assert counts(build("elsewhere", machine="pump")) == (0, 20, 0, 0)
    assert computed == []
    assert_like_a_clean_build("elsewhere")


def test_a_recording_that_breaks_near_its_end_is_computed_only_once_until_it_is_mended(pump, computed):
    y = sound("long", 100)
    path = write("pump/a/ok/long.wav", np.append(y, np.nan), subtype="FLOAT")
    assert (build().failed, bool(computed)) == (1, True)
    computed.clear()
    assert (counts(build()), computed) == ((0, 20, 0, 1), [])
    write(path, y, subtype="FLOAT")
    assert counts(build()) == (10, 20, 0, 0)


def test_a_removed_feature_is_gone_for_good_and_the_others_stay(pump, shell):
    before = files("pump.zarr")
    build(features="mel,mfcc")
    for line, code in (("pump.zarr melody", 1), ("pump.zarr logmel mel mfcc", 2), ("absent.zarr mel", 1)):
        assert shell(f"featstore remove {line}").code == code
    assert shell("featstore remove pump.zarr mel,mfcc").out == "pump.zarr now has logmel.\n"
    assert counts(build(features=None)) == (0, 20, 0, 0)
    assert files("pump.zarr") == before


def test_copies_are_computed_once(computed):
    for path in ("pump/a/0.wav", "pump/a/1.wav", "pump/b/0.wav"):
        write(path, sound(0))
    build()
    assert computed == ["logmel"]
    for values in contents("pump.zarr").values():
        np.testing.assert_allclose(values["logmel"], featstore.extract(sound(0), SR, "logmel"), atol=1e-4)


def test_features_accumulate_and_settings_are_inherited(pump, computed):
    build(features="mfcc", params={"mfcc": {"n_mfcc": 13}})
    assert computed == ["mfcc"] * 20
    write("pump/a/ok/new.wav")
    assert counts(build(features=None)) == (1, 20, 0, 0)
    assert {values["mfcc"].shape for values in contents("pump.zarr").values()} == {(16, 13)}


@pytest.mark.parametrize(
    "change", [{"params": {"logmel": {"n_mels": 64}}}, {"params": {"logmel": {"fmin": 99}}}, {"sr": 8000}]
)
def test_changed_settings_never_mix_with_old_values(pump, change):
    reader = featstore.open("pump.zarr")
    assert counts(build(**change)) == (20, 0, 0, 0)
    assert counts(build()) == (0, 20, 0, 0)
    assert_like_a_clean_build(**change)
    with pytest.raises(StoreError, match=r"Open pump\.zarr again"):
        reader.read(reader.clips()[0], "logmel")


def test_archived_audio_can_come_back(pump, computed):
    Path("pump/a").rename("shelf")
    build(features="mfcc")
    store = featstore.open("pump.zarr")
    assert [store.has(clip, "mfcc") for clip in store.clips()] == [False] * 18 + [True] * 2
    Path("shelf").rename("pump/a")
    build()
    assert computed == ["mfcc"] * 20
    assert_like_a_clean_build(features="logmel,mfcc")


def test_new_settings_do_not_strand_archived_clips(pump):
    shutil.rmtree("pump/a")
    before = files("pump.zarr")
    with pytest.raises(FeatstoreError, match=r"18 clips .* cannot be recomputed.*--prune"):
        build(params={"logmel": {"n_mels": 64}})
    assert files("pump.zarr") == before
    assert counts(build(params={"logmel": {"n_mels": 64}}, prune=True)) == (2, 0, 18, 0)


def test_a_wrong_root_never_touches_the_store(pump):
    before = files("pump.zarr")
    Path("unmounted").mkdir()
    write_many("same-names/a/ok", 3)
    write("other-names/a/ok/x.wav")
    write("dcase/pump/train/normal_id_00_0.wav")
    for root in ("typo", "unmounted", "same-names", "other-names", "dcase"):
        with pytest.raises(FeatstoreError, match=r"featstore fetch|holds other recordings"):
            build(root, machine="pump")
    with pytest.raises(FeatstoreError, match="featstore fetch"):
        build("unmounted", machine="pump", prune=True)
    assert files("pump.zarr") == before
    assert counts(build("dcase", prune=True)) == (1, 0, 20, 0)


def test_snrs_built_one_after_another_from_their_own_roots_add_up():
    for level in ("0dB", "6dB"):
        write_many(f"{level}/fan/id_00/normal", 2)
        build(level)
        shutil.rmtree(level)
    assert [clip.snr for clip in contents("fan.zarr")] == [0, 0, 6, 6]


def test_a_recorder_that_counts_from_zero_again_does_not_overwrite_archived_clips(pump):
    shutil.rmtree("pump/a")
    build()
    for path in pump[:3]:
        write(path, sound(("next month", path)))
    pump[3].touch()
    assert counts(build()) == (3, 2, 0, 1)
    assert counts(build(group=r"(\d\d)\d\.wav")) == (0, 5, 0, 1)
    archived = [clip for clip in contents("pump.zarr") if clip.archived]
    assert (len(archived), {clip.group for clip in archived}) == (18, {"00", "01"})


def test_a_new_window_follows_renames_and_does_not_mix_with_archived_clips(pump):
    Path("pump/b/ok").rename("pump/b/bad")
    assert counts(build(window=0.25)) == (40, 0, 0, 0)
    assert_like_a_clean_build(window=0.25)
    shutil.rmtree("pump/b")
    with pytest.raises(FeatstoreError, match=r"Go back with --window 0\.25"):
        build(window=0)


def test_a_root_that_was_replaced_is_no_longer_trusted(pump):
    for path in pump:
        write("other" / path, sound(("other", path)))
    build("other/pump", prune=True)
    with pytest.raises(FeatstoreError, match="holds other recordings"):
        build()


def test_a_root_too_deep_does_not_turn_faults_normal():
    write_many("pump/ok", 2)
    write_many("pump/bad/bearing", 2)
    build()
    with pytest.raises(FeatstoreError, match="only a part of"):
        build("pump/bad/bearing", machine="pump")


def test_a_change_that_cannot_be_finished_names_the_way_back(pump, monkeypatch):
    monkeypatch.setattr("featstore.pipeline.execution._COMMIT_SECONDS", -1)
    write(pump[0], np.stack([sound(0), sound(1)], 1))
    build()
    for options in ({"channel": 1}, {}):
        with pytest.raises(FeatstoreError, match="Go back with --channel 0"):
            build(**options)
    assert counts(build(channel=0)) == (0, 20, 0, 0)
    assert_like_a_clean_build()
