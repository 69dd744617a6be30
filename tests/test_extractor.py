"""``featstore.Extractor``: a store's features for new audio."""

import io

import numpy as np
import pytest

import featstore
from tests.support import SR, build, encoded, sound, write


def extractor():
    store = featstore.open("pump.zarr")
    return featstore.Extractor([store.recipe("logmel")], store.settings, device="cpu")


def test_files_samples_and_streams_give_the_stored_values():
    y = sound(0, 70)
    write("pump/a.wav", y)
    build()
    store, whole = featstore.open("pump.zarr"), (y * 32768).astype(np.int16)
    for clips in (
        extractor().files(["pump"]),
        extractor().samples(whole, SR),
        extractor().stream(io.BytesIO(encoded(y))),
    ):
        for clip, stored in zip(clips, store.clips(), strict=True):
            assert (clip.start, clip.end, clip.content) == (stored.start, stored.end, stored.content)
            np.testing.assert_allclose(clip.values["logmel"], store.read(stored, "logmel"), atol=1e-3)


@pytest.mark.parametrize(("recorded", "refused"), [(48_000, [8000, 12_000]), (12_000, [8000]), (8000, [])])
def test_audio_that_lacks_bands_which_the_store_had_is_refused_despite_resampling(recorded, refused):
    write("pump/a.wav", sr=recorded)
    build(sr=SR)
    clips = {sr: next(extractor().samples(sound(0, sr=sr), sr)) for sr in (8000, 12_000, 16_000, 96_000)}
    assert [sr for sr, clip in clips.items() if clip.problem] == refused
