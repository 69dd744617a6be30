"""Other tools read the store, and the store reads back what it was given."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import featstore
from featstore import StoreError
from tests.support import build, files, sound, write

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def fan():
    for id_ in ("id_00", "id_02"):
        for number in range(3):
            write(f"data/fan/{id_}/normal/{number}.wav", sound((id_, number), 12 + number))
    featstore.build("data", device="cpu")
    return featstore.open("fan.zarr")


@pytest.mark.parametrize("consolidated", [True, False])
def test_plain_zarr_and_xarray_read_the_same_values(fan, consolidated):
    root = zarr.open_group("fan.zarr", mode="r", use_consolidated=consolidated)
    assert sorted(root.group_keys()) == ["id_00", "id_02"]
    assert root.attrs["featstore_format"] == 2
    for id_ in fan.ids:
        dataset = xarray.open_zarr("fan.zarr", group=id_, consolidated=consolidated, chunks=None)
        for name in ("logmel", "mixed"):
            expected = np.vstack([fan.read(clip, name) for clip in fan.clips(id=id_)])
            np.testing.assert_array_equal(root[id_][name][:], expected)
            np.testing.assert_array_equal(dataset[name].values, expected)
    assert set(xarray.open_datatree("fan.zarr", engine="zarr", consolidated=consolidated).children) == set(fan.ids)


def test_an_array_is_described_as_zarr_itself_would(fan):
    array = zarr.open_array("fan.zarr/id_00/logmel", mode="r")
    own = json.loads(Path("fan.zarr/id_00/logmel/zarr.json").read_text())
    assert json.loads(json.dumps(array.metadata.to_dict())) == own


def test_the_examples_in_the_docs(fan):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / "store.md").read_text(), re.DOTALL):
        exec(example, names)
    first = fan.read(fan.clips()[0], "logmel")
    np.testing.assert_array_equal(names["frames"], first)
    np.testing.assert_array_equal(names["labelled"].values, first)


def test_reads_are_private_copies_in_any_order_and_survive_pickling(fan):
    clips = fan.clips()[::-1]
    expected = [fan.read(clip, "logmel").copy() for clip in clips]
    fan.read(clips[0], "logmel")[:] = 0
    for store in (fan, pickle.loads(pickle.dumps(fan))):
        for found, wanted in zip(store.read_many(clips, "logmel"), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert fan.shape(clips[0], "mixed") == fan.read(clips[0], "mixed").shape == (193,)


def test_a_newer_format_or_a_foreign_folder_is_left_alone():
    write("pump/a.wav")
    build()
    record = json.loads(Path("pump.zarr/zarr.json").read_text())
    record["attributes"]["featstore_format"] = 99
    Path("pump.zarr/zarr.json").write_text(json.dumps(record))
    zarr.create_group("other/pump.zarr")
    write("mine/pump.zarr/precious.wav")
    for out, message in ((".", "newer featstore"), ("other", "did not write it"), ("mine", "is not a store")):
        before = files(f"{out}/pump.zarr")
        with pytest.raises(StoreError, match=message):
            build(out=out)
        assert files(f"{out}/pump.zarr") == before
