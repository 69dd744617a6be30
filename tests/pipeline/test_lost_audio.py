"""Audio that is deleted, overwritten or unreadable: its values stay until --prune."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import featstore
from featstore import FeatstoreError, StoreError
from featstore.store.table import Table
from tests.support import SR, assert_same, build, contents, counts, files, sound, write, write_many

HARMS = {
    "deleted": Path.unlink,
    "overwritten": lambda path: write(path, sound(("other", path))),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:7]),
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=list(HARMS))


def values(clips):
    return {featstore.open("pump.zarr").read(clip, "logmel").tobytes() for clip in clips}


def listed():
    return featstore.open("pump.zarr").clips()


@each_harm
def test_a_few_are_set_aside_and_come_back_at_no_cost(pump, harm, caplog):
    before, original = contents("pump.zarr"), values(listed())
    for path in pump[:2]:
        harm(path)
    for removed in (2, 0):
        result = build()
        assert (result.removed, result.set_aside, result.archived) == (removed, 2, 0)
    assert "set aside and do not train: a/ok/000.wav" in caplog.text
    assert original - values(listed()) == values(featstore.open("pump.zarr").set_aside) != set()
    assert len(zarr.open_group("pump.zarr", mode="r").attrs["clips"]["path"]) == len(listed())
    for path in pump[:2]:
        write(path)
    assert counts(build())[:2] == (0, 20)
    assert_same(contents("pump.zarr"), before)


@each_harm
@pytest.mark.parametrize("count", [3, 18])
def test_many_stay_in_use_until_pruned(pump, harm, count, caplog):
    original = values(listed())
    for path in pump[:count]:
        harm(path)
    result = build()
    assert (result.removed, result.set_aside, result.archived) == (0, 0, count)
    assert "still train" in caplog.text
    assert original <= values(clip for clip in listed() if clip.split == "train")
    write_many("pump/a/ok", 200, 100)  # they are now a small share, but the decision stands
    assert build().archived == count
    assert build(prune=True).removed == count
    assert len(original - values(listed())) == count


def test_overwriting_everything_keeps_the_old_beside_the_new(pump):
    for path in pump:
        HARMS["overwritten"](path)
    assert counts(build()) == (20, 0, 0, 0)
    assert (len({clip.path for clip in listed()}), len(values(listed()))) == (40, 40)


def test_a_whole_id_counts_as_many(pump):
    shutil.rmtree("pump/b")
    assert build().archived == 2


def test_clips_deleted_one_by_one_never_add_up_to_many(pump):
    for number, path in enumerate(pump[:6], 1):
        path.unlink()
        result = build()
        assert (result.set_aside, result.archived) == (number, 0)


def test_a_set_aside_clip_returns_under_another_name_and_id(pump):
    pump[0].rename("shelf.wav")
    build()
    Path("shelf.wav").rename("pump/b/ok/back.wav")
    result = build()
    assert (*counts(result), result.set_aside) == (0, 20, 0, 0, 0)


@each_harm
@pytest.mark.parametrize("change", [{"sr": 8000}, {"window": 0.25}, {"params": {"logmel": {"n_mels": 64}}}])
def test_a_few_never_block_new_settings_but_many_do(pump, harm, change, caplog):
    harm(pump[0])
    build()
    shutil.copytree("pump.zarr", "copy/pump.zarr")
    harm(pump[1])
    result = build(**change)
    kept = "window" in change  # their values still fit the recipe
    assert (result.set_aside, result.archived, result.stores[0].deleted) == ((2, 0, 0) if kept else (0, 0, 2))
    assert ("change of settings dropped 2 set-aside" in caplog.text) != kept

    for path in pump[2:6]:
        harm(path)
    before = files("copy/pump.zarr")
    with pytest.raises(FeatstoreError, match=r"5 clips .* cannot be recomputed"):
        build(out="copy", **change)
    assert files("copy/pump.zarr") == before


def test_a_new_feature_leaves_set_aside_clips_alone(pump):
    pump[0].unlink()
    build()
    assert build(features="mfcc").set_aside == 1


@pytest.mark.parametrize(("window", "clips"), [(1, 9), (3, 3)])
def test_the_last_window_of_a_recording_that_grew_does_not_stay_in_use(window, clips):
    write("pump/a.wav", sound(0, 9)[: round(3.2 * SR)])
    build(window=1)
    write("pump/a.wav", sound(0, 9))
    result = build(window=window)
    assert (len(listed()), result.archived, result.set_aside) == (clips, 0, 1)


def test_a_recording_that_grew_and_was_rotated_leaves_no_old_window_in_use():
    write("pump/current.wav", sound(0, 9)[: round(3.2 * SR)])
    build(window=1)
    write("pump/monday.wav", sound(0, 9))
    write("pump/current.wav", sound(1, 2))
    result = build()
    assert (len(listed()), result.archived, result.set_aside) == (11, 0, 1)


def test_a_source_is_the_same_however_the_recording_is_cut_or_named():
    for name, window in (("a", None), ("b", 1), ("c", 0.9)):
        write(f"{name}/{name}.wav", sound(0, 4))
        write(f"{name}/other.wav", sound(name, 4))
        build(name, window=window)
    sources = [{clip.source for clip in featstore.open(f"{name}.zarr").clips()} for name in "abc"]
    assert (len(set.intersection(*sources)), len(set.union(*sources))) == (1, 4)


@pytest.mark.parametrize("options", ["", "--prune", "--set logmel.n_mels=64 --prune", "--features mfcc"])
def test_a_dry_run_changes_nothing_and_foretells_the_build(pump, shell, options):
    pump[0].unlink()
    build()
    for path in pump[1:4]:
        HARMS["overwritten"](path)
    pump[4].rename("pump/a/ok/renamed.wav")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    line = f"featstore build --root pump {options}"
    assert "files to read: 1 new, 3 changed" in shell(f"{line} --dry-run").out
    (planned,) = json.loads(shell(f"{line} --dry-run --json").out)["stores"]
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    (done,) = json.loads(shell(f"{line} --json").out)["stores"]
    keys = ("files", "removed", "archived", "set_aside", "deleted")
    assert [planned[key] for key in keys] == [done[key] for key in keys]
    assert (done["archived"], done["set_aside"], done["deleted"]) == ((0, 0, 4) if "prune" in options else (3, 1, 0))


def test_a_dry_run_makes_no_store(shell):
    write("pump/a.wav")
    assert "1 new" in shell("featstore build --root pump --out new --dry-run").out
    assert [path.name for path in Path().iterdir()] == ["pump"]


def test_a_users_own_groups_arrays_and_attributes_stay(pump):
    root = zarr.open_group("pump.zarr", use_consolidated=False)
    root.create_group("empty")
    root.create_group("notes", attributes={"by": "me"}).create_array("recipe", data=np.arange(3))
    root["a"].attrs["site"] = root.attrs["site"] = "hall 2"
    root["b"].create_array("mfcc", data=np.arange(4), attributes={"recipe": "mine"})
    shutil.rmtree("pump/b")
    write("pump/a/ok/new.wav")
    build(prune=True)
    root = zarr.open_group("pump.zarr", use_consolidated=False)
    assert sorted(root.group_keys()) == ["a", "b", "empty", "notes"]
    assert (root.attrs["site"], root["a"].attrs["site"], root["notes"].attrs["by"]) == ("hall 2", "hall 2", "me")
    assert (list(root["notes/recipe"][:]), list(root["b"].keys())) == ([0, 1, 2], ["mfcc"])
    write("pump/b/ok/new.wav")
    with pytest.raises(StoreError, match="b/mfcc was not made by featstore"):
        build(features="mfcc")
    assert list(root["b/mfcc"][:]) == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"features": "mfcc"}, {"window": 0.25}])
def test_clips_that_an_earlier_decoder_misread_do_not_train_beside_the_right_ones(options, monkeypatch):
    write_many("pump", 5)
    with monkeypatch.context() as patch:
        patch.setattr("featstore.audio.decode.check_samples", lambda samples: samples // 2)
        build()
    record = json.loads(Path("pump.zarr/zarr.json").read_text())
    record["attributes"]["featstore_format"] = 1
    Path("pump.zarr/zarr.json").write_text(json.dumps(record))
    result = build(**options)
    assert (result.archived, result.set_aside + result.stores[0].deleted) == (0, 5)
    build(out="clean", **{**options, "features": featstore.open("pump.zarr").features})
    assert_same(contents("pump.zarr"), contents("clean/pump.zarr"))


def test_more_microphones_of_the_same_takes_do_not_double_them():
    for channel in (1, 2):
        for take in range(3):
            write(f"toys/ToyCar/case1/NormalSound_IND/ToyCar_case1_normal_IND_ch{channel}_000{take}.wav")
        build("toys")
    assert len(featstore.open("ToyCar.zarr").clips()) == 3


def test_a_dry_run_knows_that_archived_audio_is_back(pump):
    Path("pump/a").rename("shelf")
    assert build().archived == 18
    Path("shelf").rename("pump/a")
    assert [build(window=0.25, dry_run=dry_run).archived for dry_run in (True, False)] == [0, 0]


def test_one_snr_is_planned_and_pruned_without_the_others():
    paths = {level: write_many(f"mimii/{level}dB/fan/id_00/normal", 10) for level in (-6, 0, 6)}
    build("mimii")
    shutil.rmtree("mimii/-6dB")
    build("mimii")
    assert build("mimii", snr=6, dry_run=True).archived == 10
    paths[0][0].unlink()
    paths[6][0].unlink()
    assert build("mimii").set_aside == 2
    assert build("mimii", snr=6, prune=True).stores[0].deleted == 1
    assert [clip.snr for clip in featstore.open("fan.zarr").set_aside] == [0]


def test_a_manifest_of_an_unmounted_drive_never_empties_the_store():
    paths = write_many("drive", 3)
    Path("list.csv").write_text("\n".join(["path", *map(str, paths)]))
    build("list.csv", machine="pump")
    Path("drive").rename("unmounted")
    with pytest.raises(FeatstoreError, match="None of the files"):
        build("list.csv", machine="pump", prune=True)
    assert (build("list.csv", machine="pump").archived, len(values(listed()))) == (3, 3)


def test_pruning_commits_as_often_for_many_ids_as_for_few(monkeypatch):
    commits, to_json = [], Table.to_json
    monkeypatch.setattr(Table, "to_json", lambda table: commits.append(table.machine) or to_json(table))
    for ids in (2, 8):
        firsts = [write_many(f"m{ids}/n{number}", 3)[0] for number in range(ids)]
        build(f"m{ids}")
        before = contents(f"m{ids}.zarr")
        for path in firsts:
            path.unlink()
        commits[:] = [machine for machine in commits if machine != f"m{ids}"]
        build(f"m{ids}", prune=True)
        assert_same(contents(f"m{ids}.zarr"), {c: v for c, v in before.items() if not c.path.endswith("000.wav")})
    assert commits.count("m8") == commits.count("m2")


def test_a_recording_that_has_broken_half_way_is_not_written_about_again():
    path = write("pump/long.flac", sound(0, 20))
    build(window=1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = build()
    assert (*counts(result), result.archived) == (0, 0, 0, 1, 20)
    written = Path("pump.zarr/zarr.json").stat().st_mtime_ns
    assert build().failed == 1
    assert Path("pump.zarr/zarr.json").stat().st_mtime_ns == written
