"""The network, the stream and the metrics, each against known answers."""

import csv

import numpy as np
import pytest
import torch

import featstore
from train.detectors.fc_unet import FcUnet
from train.evaluation import auc_and_pauc, threshold
from train.stream import Stream


@pytest.mark.parametrize(("width", "parameters"), [(640, 400_024), (193, 227_929)])
def test_parameter_counts(width, parameters):
    assert sum(parameter.numel() for parameter in FcUnet(width).parameters()) == parameters


def test_the_metrics_reproduce_the_dcase_baselines_result(real):
    def read(name):
        return list(csv.reader((real / "baseline-scores" / name).read_text().splitlines()))

    published = read("result.csv")
    assert published[:2] == [["fan"], ["id", "AUC", "pAUC"]]
    ours = []
    for id_, *_ in published[2:6]:
        scores = read(f"anomaly_score_fan_id_{id_}.csv")
        ours.append(auc_and_pauc([name.startswith("anomaly") for name, _ in scores], [float(s) for _, s in scores]))
    np.testing.assert_allclose([*ours, np.mean(ours, 0)], np.array(published[2:7])[:, 1:].astype(float), atol=1e-12)


@pytest.mark.parametrize(("held_out", "rate"), [(1, 1 / 2), (9, 1 / 10), (19, 0.05), (50, 2 / 51), (199, 0.05)])
def test_thresholds_give_the_rate_that_they_state(held_out, rate):
    draws = np.random.default_rng(0).random((2000, held_out))
    limits, stated = zip(*(threshold(list(scores), 0.05) for scores in draws), strict=True)
    assert set(stated) == {rate}
    assert 1 - np.mean(limits) == pytest.approx(rate, rel=0.08)


@pytest.mark.parametrize("buffer_bytes", [1 << 28, 9000])
def test_the_stream_gives_every_row_once_in_a_new_order(buffer_bytes):
    rng = np.random.default_rng(0)
    clips = [rng.random((frames, 3), np.float32) for frames in [313] * 12 + [30, 9, 5]]
    store = featstore.from_arrays("fan.zarr", "frames", clips)
    stream = Stream(store, "frames", store.clips(), torch.device("cpu"), buffer_bytes)
    counts = [304] * 12 + [16, 5, 1]
    expected = sorted((i, *clip[t : t + 5].ravel()) for i, clip in enumerate(clips) for t in range(counts[i]))
    shuffler, epochs = torch.Generator().manual_seed(0), []
    for _ in range(2):
        batches = list(stream.batches(100, shuffler))
        epochs.append(
            [(owner, *row) for x, owners in batches for row, owner in zip(x.tolist(), owners.tolist(), strict=True)]
        )
        assert sorted(epochs[-1]) == expected
        assert len(batches[0][1].unique()) > 1
    assert epochs[0] != epochs[1]
    assert max(buffer.frames.nbytes for buffer in stream.buffers(shuffler)) <= buffer_bytes + clips[0].nbytes
    np.testing.assert_allclose(stream.moments(), [np.vstack(clips).mean(0), np.vstack(clips).std(0)], rtol=1e-5)


def test_a_clip_shorter_than_a_row_repeats_its_last_frame():
    store = featstore.from_arrays("fan.zarr", "frames", [np.array([[1.0], [2.0]])])
    ((rows, _),) = Stream(store, "frames", store.clips(), torch.device("cpu")).batches(9)
    assert rows.tolist() == [[1, 2, 2, 2, 2]]
