"""``from_arrays`` adds to a store, and never costs it a clip or a value."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import featstore
import train
from featstore import FeatstoreError, StoreError, UsageError, from_arrays
from tests.support import build, counts, files, sound, write, write_many


def stored(store, feature="own"):
    return {(c.id, c.path): store.read(c, feature).tolist() for c in store.clips() if store.has(c, feature)}


def test_from_arrays():
    rng = np.random.default_rng(0)
    vectors, matrices = rng.random((12, 5)), [rng.random((3 + i, 4)) for i in range(12)]
    ids, labels = ["b", "a"] * 6, np.array([0] * 10 + [1] * 2)
    featstore.from_arrays("fan.zarr", "embedding", vectors, ids=ids, labels=labels, splits=["train"] * 8 + ["test"] * 4)
    featstore.from_arrays("fan.zarr", "frames", matrices)
    store = featstore.from_arrays("fan.zarr", "embedding", vectors[:, :3])
    for i, clip in enumerate(store.clips()):
        assert (clip.path, clip.id, clip.label == "anomaly", clip.split == "test") == (str(i), ids[i], i >= 10, i >= 8)
        np.testing.assert_array_equal(store.read(clip, "embedding"), vectors[i, :3].astype(np.float32), strict=True)
        np.testing.assert_array_equal(store.read(clip, "frames"), matrices[i].astype(np.float32), strict=True)
    assert sorted(zarr.open_group("fan.zarr", use_consolidated=False)["a"].array_keys()) == ["embedding", "frames"]
    with pytest.raises(StoreError, match="for other clips"):
        featstore.from_arrays("fan.zarr", "third", vectors[:5])


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([], {}, "no arrays"),
        ([np.ones(3), np.ones(4)], {}, "Array 1 has shape"),
        ([np.ones(3), np.full(3, np.nan)], {}, "Array 1 holds NaN"),
        ([np.ones(3)], {"labels": ["worn"]}, "'worn' is not one of"),
        ([np.ones(3)], {"ids": ["a", "b"]}, "1 arrays but 2 ids"),
        ([np.ones(3)], {"domains": ["home"]}, "'home' is not one of source, target"),
        (np.eye(2), {"names": ["a", "a"]}, "'a' is empty or is given twice"),
    ],
)
def test_from_arrays_refuses(arrays, options, message):
    with pytest.raises(UsageError, match=message):
        featstore.from_arrays("fan.zarr", "embedding", arrays, **options)
    assert not Path("fan.zarr").exists()


def test_five_arrays_do_not_replace_170():
    from_arrays("fan.zarr", "own", np.ones((170, 3)))
    before = files("fan.zarr")
    with pytest.raises(StoreError, match=r"5 arrays are for other clips than the 170 .* names="):
        from_arrays("fan.zarr", "own", np.zeros((5, 3)))
    assert files("fan.zarr") == before
    store = from_arrays("fan.zarr", "own", np.zeros((5, 3)), ids="id_02")
    assert [clip.path for clip in store.clips()] == list(map(str, range(175)))
    assert [row[0] for row in stored(store).values()] == [1] * 170 + [0] * 5


def test_names_add_clips_and_replace_only_their_own_values():
    about = {"domains": ["source", "target", None], "attributes": [{"speed": 2, "mic": 1}, "speed_3", None]}
    first = from_arrays("fan.zarr", "own", [[1, 1], [2, 2], [3, 3]], names=["a", "b", "c"], **about)
    from_arrays("fan.zarr", "own", [[4, 4], [5, 5]], names=["a", "d"], labels=["normal", "anomaly"])
    store = from_arrays("fan.zarr", "own", [[6, 6]], names=["b"], ids="id_02")
    expected = {"a": 4, "b": 2, "c": 3, "d": 5}
    assert stored(store) == {("id_00", name): [v, v] for name, v in expected.items()} | {("id_02", "b"): [6, 6]}
    assert [(c.domain, c.attributes, c.label) for c in store.clips()[:4]] == [
        ("source", "speed_2_mic_1", "normal"),
        ("target", "speed_3", "normal"),
        (None, None, "normal"),
        (None, None, "anomaly"),
    ]
    assert zarr.open_array("fan.zarr/id_00/own").shape == (4, 2)
    with pytest.raises(StoreError, match="removed or recomputed"):
        first.read(first.clips()[0], "own")
    for arrays, name, message in (([[1, 1]], "b", "2 clips called 'b'"), ([[1, 1, 1]], "e", "vectors of 2 values")):
        with pytest.raises(StoreError, match=message):
            from_arrays("fan.zarr", "own", arrays, names=[name])
    assert stored(featstore.open("fan.zarr")) == stored(store)


def test_arrays_join_a_store_of_audio_and_outlive_its_builds(caplog):
    write_many("pump/ok", 12)
    write_many("pump/bad", 3)
    build()
    before = featstore.open("pump.zarr")
    means = np.stack([before.read(clip, "logmel").mean(0) for clip in before.clips()])
    store = from_arrays("pump.zarr", "own", means[::-1], names=[clip.path for clip in before.clips()[::-1]])
    assert store.clips() == before.clips()
    np.testing.assert_array_equal(list(stored(store).values()), means)
    assert stored(from_arrays("pump.zarr", "again", means), "again") == stored(store)
    assert train.run("pump.zarr", model="signature", feature="own").auc is not None

    write("pump/ok/new.wav")
    assert counts(build(params={"logmel": {"n_mels": 32}})) == (16, 0, 0, 0)
    assert "1 clip(s) lack 'own'" in caplog.text
    assert stored(grown := featstore.open("pump.zarr")) == stored(store)
    assert len(stored(from_arrays("pump.zarr", "own", means[:1], names=grown.clips()[-1:]))) == 16
    assert featstore.verify("pump.zarr", sample=1).ok
    with pytest.raises(FeatstoreError, match="--window would cost"):
        build(window=0.2)


def test_clips_of_another_store_keep_their_ids_labels_and_splits():
    write_many("pump/a/ok", 6), write_many("pump/b/ok", 2), write_many("pump/b/bad", 2)
    build()
    clips = featstore.open("pump.zarr").clips()
    for feature in ("own", "more"):
        store = from_arrays("copy.zarr", feature, np.eye(10), names=clips)
        assert [clip[:8] for clip in store.clips()] == [clip[:8] for clip in clips]


def test_arrays_follow_their_audio_to_another_id():
    write_many("pump/a/ok", 2), write_many("pump/b/ok", 1)
    build()
    from_arrays("pump.zarr", "own", [[0], [1], [2]])
    Path("pump/a/ok/001.wav").rename("pump/b/ok/001.wav")
    build()
    assert list(stored(featstore.open("pump.zarr")).values()) == [[0], [2], [1]]


def test_windows_are_named_as_in_a_runs_tables():
    write("pump/long.wav", sound(0, 3))
    build(window=1)
    store = from_arrays("pump.zarr", "own", [[7]], names=["long.wav@1s"])
    assert [store.has(clip, "own") for clip in store.clips()] == [False, True, False]


def test_arrays_and_audio_do_not_overwrite_each_other():
    shutil.copy(write("pump/a.wav"), "pump/b.wav")
    build()
    from_arrays("pump.zarr", "mfcc", np.ones((2, 3)))
    before = files("pump.zarr")
    for feature, options, message in (
        ("logmel", {}, "built from audio. Give the arrays another name"),
        ("own", {"names": ["a.wav", "c.wav"]}, "no clip 'c.wav'. Its clips have names such as a.wav"),
        ("own", {"labels": [0, 1]}, "gives b.wav the label normal, not anomaly"),
        ("own", {}, "b.wav has the same audio as another clip"),
    ):
        with pytest.raises(FeatstoreError, match=message):
            from_arrays("pump.zarr", feature, np.eye(2), **options)
    with pytest.raises(UsageError, match="came from from_arrays"):
        build(features="mfcc")
    assert files("pump.zarr") == before
    from_arrays("own/pump.zarr", "embedding", np.ones((2, 3)))
    with pytest.raises(StoreError, match="from_arrays"):
        build(out="own", prune=True)
