"""The networks, the stream that feeds them, and the step that trains several at once."""

import copy

import numpy as np
import pytest
import torch

import featstore
from tests.training.conftest import DEVICES, NETWORKS
from train.classifier import objective as classifying
from train.clips.source import Example, Source
from train.models import CLASSIFIERS, detector_class
from train.networks import Framing
from train.networks.autoencoder import Autoencoder, Interpolator
from train.networks.embedder import Embedder
from train.networks.fc_unet import FcUnet
from train.networks.pcen_cnn import PcenCnn
from train.networks.wavenet import WaveNet
from train.neural import onednn
from train.neural.devices import seeded_model
from train.neural.margin import MarginObjective
from train.neural.reconstruction import Objective
from train.neural.stream import Stream
from train.neural.trials import Trials

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("network", "parameters"),
    [(FcUnet(5, 128), 400_024), (FcUnet(1, 193), 227_929), (Autoencoder(5, 128), 267_928), (PcenCnn(6), 23_910)],
)
def test_parameter_counts(network, parameters):
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize(("kind", "frame", "inputs"), [(Interpolator, 0, [0, 1, 3, 4]), (WaveNet, 3, range(3, 19))])
def test_a_predictor_never_sees_the_frame_that_it_predicts(kind, frame, inputs):
    rows = torch.randn(8, kind.framing.context, 6, requires_grad=True)
    kind(kind.framing.context, 6)(rows)[:, frame].square().sum().backward()
    assert rows.grad.abs().sum((0, 2)).nonzero()[:, 0].tolist() == list(inputs)
    assert range(kind.framing.context)[kind.target][frame] not in inputs


@pytest.mark.parametrize("budget", [1 << 28, 40_000])
@pytest.mark.parametrize(
    ("framing", "starts"),
    [
        (Framing(5, 1, 16), {313: range(304), 30: range(16), 9: range(5), 2: [0]}),
        (Framing(16, 16), {313: [*range(0, 297, 16), 297], 30: [0, 14], 9: [0], 2: [0]}),
    ],
)
def test_the_stream_gives_every_row_once_in_a_new_order(framing, starts, budget):
    rng = np.random.default_rng(0)
    clips = [rng.random((frames, 3), np.float32) for frames in [313] * 12 + [30, 9, 2]]
    source = Source(featstore.from_arrays("fan.zarr", "frames", clips), "frames")
    stream = Stream([Example(source, clip, i) for i, clip in enumerate(source.clips)], framing, CPU, budget)
    index = {n: np.minimum(np.add.outer(list(s), range(framing.context)), n - 1) for n, s in starts.items()}
    assert all(framing.frames_of(n, CPU).tolist() == frames.tolist() for n, frames in index.items())
    expected = sorted((i, *row.ravel()) for i, clip in enumerate(clips) for row in clip[index[len(clip)]])
    epochs = []
    for _ in range(2):
        batches = list(stream.batches(100, rng))
        assert {len(tags) for _, tags in batches[:-1]} == {100}
        epochs.append(
            [(t, *r) for x, tags in batches for r, t in zip(x.flatten(1).tolist(), tags.tolist(), strict=True)]
        )
        assert sorted(epochs[-1]) == expected
        assert max(len(tags.unique()) for _, tags in batches) > 2
    assert epochs[0] != epochs[1]
    assert max(buffer.frames.nbytes for buffer in stream.buffers(rng)) <= budget / 3 + clips[0].nbytes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 3])
def test_trials_together_equal_torchs_adam_on_each_alone(count, device):
    """On CUDA the later steps replay a graph."""
    device = torch.device(device, 0) if device == "cuda" else CPU
    models = [seeded_model(lambda: Objective(FcUnet(2, 4), 0), seed, device).double() for seed in range(count)]
    alone, rates = copy.deepcopy(models), [1e-3, 3e-4, 0][:count]
    batches = torch.randn(8, 32, 2, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    tags = torch.zeros(32, device=device)
    with torch.no_grad():
        trials = Trials(models, rate=1e-3, epsilon=1e-3, weight_decay=0.01)
        trials.rates.copy_(torch.tensor(rates)[:, None])
        for rows in batches:
            trials.step(rows, tags)
    for model, rate, weights in zip(alone, rates, trials.weights, strict=True):
        adam = torch.optim.Adam(model.parameters(), rate, eps=1e-3, weight_decay=0.01)
        for rows in batches:
            adam.zero_grad()
            model(rows, tags).backward()
            adam.step()
        torch.testing.assert_close(weights, torch.nn.utils.parameters_to_vector(model.parameters()), atol=1e-6, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("kind", ["fc-unet", "wavenet", "conv-unet"])
def test_layers_through_onednn_give_the_same_gradients(kind, monkeypatch):
    monkeypatch.setattr(onednn, "_FEWEST_MULTIPLICATIONS", 0)
    network = detector_class(kind).network
    model = seeded_model(lambda: Objective(network(network.framing.context, 16), 0), 0, torch.device("cpu"))
    rows = torch.randn(200, network.framing.context, 16, generator=torch.Generator().manual_seed(0))
    expected = torch.autograd.grad(model(rows, None), list(model.parameters()))
    with onednn._Mode():
        loss = model(rows, None)
    for found, wanted in zip(torch.autograd.grad(loss, list(model.parameters())), expected, strict=True):
        assert (found - wanted).norm() <= 1e-2 * wanted.norm() + 1e-6  # a ReLU may fall on the other side of zero


@pytest.mark.parametrize("model", [*NETWORKS, "arcface", *CLASSIFIERS])
def test_a_step_reads_nothing_back_and_stays_on_its_device(model, monkeypatch):
    """As a CUDA graph demands. Meta tensors have no values to read, and do not mix with the CPU's."""
    if model not in NETWORKS:
        monkeypatch.setattr("train.neural.trials.adam", lambda *_, **__: None)  # no meta kernel takes a tensor rate
        margin = MarginObjective(Embedder(16, vector=False), 2)
        models, frames = (
            [margin if model == "arcface" else classifying.Objective(PcenCnn(2), torch.ones(2), rescale=True)],
            16,
        )
    else:
        kind = detector_class(model).network
        models, frames = [Objective(kind(kind.framing.context, 16), 0.5) for _ in range(2)], kind.framing.context
    batch = torch.empty(4, frames, 16, device="meta"), torch.empty(4, dtype=torch.long, device="meta")
    with torch.no_grad():
        trials = Trials([model.to("meta") for model in models], rate=1e-3, epsilon=1e-3, weight_decay=0.1)
        trials.step(*batch)
        assert trials.held_out_loss(batch, [batch]).shape == trials.loss.shape == (len(models),)
