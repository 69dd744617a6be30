"""A feature as a torch Dataset, and as a lazy array."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import featstore
from featstore import DamagedError, StoreError, UsageError

LENGTHS = (40, 25, 40, 7, 33, 40)
LABELS = ("normal", "normal", "normal", "normal", "anomaly", None)
IDS = ("b", "a", "b", "a", "a", "b")
pytestmark = pytest.mark.filterwarnings("ignore:This (process .* is multi-threaded|DataLoader will create)")


def frames_of(number):
    """Each row says which clip and frame it is."""
    return np.stack([np.full(LENGTHS[number], number), np.arange(LENGTHS[number])], 1).astype(np.float32)


@pytest.fixture
def store():
    splits = ["train"] * 3 + ["test"] * 3
    featstore.from_arrays("fan.zarr", "own", map(frames_of, range(6)), ids=IDS, labels=LABELS, splits=splits)
    return featstore.from_arrays("fan.zarr", "vector", np.eye(6))


@pytest.mark.parametrize("unpack", [True, False])
def test_items_are_whole_clips_or_every_crop(store, unpack, caplog):
    whole = store.dataset("own", unpack=unpack)
    whole[0].values.zero_()
    for number, (values, label, id_, clip) in enumerate(pickle.loads(pickle.dumps(whole))):
        np.testing.assert_array_equal(values.numpy(), frames_of(number), strict=True)
        assert (label, whole.ids[id_], clip) == ([0, 0, 0, 0, 1, -1][number], IDS[number], number)
    assert store.dataset("vector", id="a", split="test", unpack=unpack)[-1].values.tolist() == [0, 0, 0, 0, 1, 0]

    crops = store.dataset("own", split="test", frames=10, hop=10, unpack=unpack)
    assert [clip.path for clip in crops.clips] == ["4", "5"]
    assert "Leaving out 1 clip(s) of fewer than 10 frames" in caplog.text
    expected = [(n - 4, frames_of(n)[at : at + 10].tolist()) for n in (4, 5) for at in range(0, LENGTHS[n] - 9, 10)]
    assert [(item.clip, item.values.tolist()) for item in crops] == expected


def test_random_crops_reach_both_ends_and_follow_torchs_seed(store):
    crops, drawn = store.dataset("own", store.clips()[:1], frames=37), []
    for _ in range(2):
        torch.manual_seed(0)
        drawn.append([crops[0].values[:, 1].tolist() for _ in range(40)])
    assert drawn[0] == drawn[1]
    assert {tuple(crop) for crop in drawn[0]} == {tuple(range(start, start + 37)) for start in range(4)}


@pytest.mark.parametrize(("start", "unpack"), [("fork", True), ("fork", False), ("spawn", True)])
def test_workers_give_true_crops_and_new_ones_each_epoch(store, start, unpack):
    crops = store.dataset("own", split="train", frames=4, unpack=unpack)
    if unpack:
        shutil.rmtree("fan.zarr")
    torch.manual_seed(0)
    loader = DataLoader(crops, 3, num_workers=1, multiprocessing_context=start, persistent_workers=start == "spawn")
    epochs = [batch for _ in range(2) for batch in loader]
    for batch in epochs:
        assert (batch.label.tolist(), batch.id.tolist()) == ([0, 0, 0], [1, 0, 1])
        for number, crop in enumerate(batch.values.numpy()):
            np.testing.assert_array_equal(crop, frames_of(number)[int(crop[0, 1]) :][:4])
    assert not torch.equal(epochs[0].values, epochs[1].values)


def test_a_worker_never_reads_values_that_have_been_replaced(store):
    sent = pickle.dumps(store.dataset("vector", unpack=False))
    featstore.from_arrays("fan.zarr", "vector", 2 * np.eye(6))
    with pytest.raises(StoreError, match="removed or recomputed"):
        pickle.loads(sent)[0]


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ("own", {"split": "val"}, "split='val'. They have: test, train"),
        ("own", {"frames": 41}, "the longest clip has 40"),
        ("own", {"frames": 0}, "above 0"),
        ("own", {"hop": 4}, "frames="),
        ("vector", {"frames": 4}, "no frames to crop"),
    ],
)
def test_mistakes(store, feature, options, message):
    with pytest.raises(UsageError, match=message):
        store.dataset(feature, **options)


def test_lazy_arrays_read_only_what_is_used(store, monkeypatch):
    padded = np.full((6, 40, 2), np.nan, np.float32)
    for number, length in enumerate(LENGTHS):
        padded[number, :length] = frames_of(number)
    lazy, labelled = store.to_dask("own"), store.to_xarray("own")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lazy)).compute(), padded, strict=True)
    np.testing.assert_array_equal(lazy[[4, 1], ::-3, 1].compute(), padded[[4, 1], ::-3, 1])
    np.testing.assert_array_equal(store.to_xarray("vector", store.clips(id="a")), np.eye(6)[[1, 3, 4]])
    by_id = labelled.mean("frame").groupby("id").mean()
    np.testing.assert_allclose(by_id.sel(id="a"), np.nanmean(padded[[1, 3, 4]], 1).mean(0))

    shutil.rmtree("fan.zarr/a")
    monkeypatch.setattr("featstore.store.lazy._BLOCK_VALUES", 1)
    lazy = featstore.open("fan.zarr").to_dask("own")
    np.testing.assert_array_equal(lazy[2].compute(), padded[2])
    with pytest.raises(DamagedError):
        lazy[1].compute()
