"""``featstore.nn.Extract``."""

import io

import numpy as np
import pytest
import torch

from featstore import AudioError, UsageError, extract
from featstore.features import reference
from featstore.nn import Extract
from tests.features.signals import assert_equal_to_rounding
from tests.support import SR, sound

NAMES = ["stft", "mel", "logmel", "mfcc", "pcen"]
FRAMINGS = [
    {"n_fft": 64, "hop_length": 16},
    {"n_fft": 50, "hop_length": 21, "win_length": 40, "window": "hamming", "center": False},
    {"n_fft": 32, "hop_length": 45, "pad_mode": "edge"},
]


def clips(count, seconds=0.5):
    return torch.from_numpy(np.stack([sound(seed, seconds) * 10.0 ** -(seed % 3) for seed in range(count)]))


def gradient(layer, y):
    y = y.clone().requires_grad_()
    return torch.autograd.grad(layer(y).square().sum(), y)[0]


@pytest.mark.parametrize("name", NAMES)
def test_values_are_librosas_for_any_leading_axes(name):
    layer, y = Extract(name, sr=SR), clips(12, 6)
    found = layer(y.view(3, 4, -1))
    assert_equal_to_rounding(found, extract(y.view(3, 4, -1), SR, name))
    found = reference.Reference(y[1].numpy()).compare(layer(y[1]).numpy(), layer.recipe)
    assert [each.ok for each in found] == [True]
    assert_equal_to_rounding(gradient(layer, y)[-1], gradient(layer, y[-1]))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # torch's forward mode uses it
@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(name, framing):
    bands = {} if name == "stft" else {"n_mels": 6} | ({"n_mfcc": 4} if name == "mfcc" else {})
    layer = Extract(name, sr=SR, **framing, **bands)
    y = torch.randn(2, 150, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(layer, y, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layer, y, fast_mode=True)


@pytest.mark.parametrize("name", NAMES)
def test_silence_has_a_finite_gradient(name):
    y = clips(2)
    y[0], y[1, 3000:] = 0, 0
    assert gradient(Extract(name, sr=SR), y).isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_lower_precision_around_the_layer_changes_nothing(name):
    y = clips(2).bfloat16()
    expected = Extract(name, sr=SR)(y.float())
    with torch.autocast("cpu"):
        assert torch.equal(Extract(name, sr=SR)(y), expected)
    assert torch.equal(Extract(name, sr=SR).half()(y), expected)


def test_a_model_trains_its_input_and_keeps_only_its_own_weights():
    with torch.device("meta"):
        model = torch.nn.Sequential(Extract("logmel", sr=SR), torch.nn.Linear(128, 1))
        assert model(torch.empty(2, SR)).shape == (2, 32, 1)
    model.to_empty(device="cpu")[1].reset_parameters()
    assert list(model.state_dict()) == ["1.weight", "1.bias"]
    assert_equal_to_rounding(model[0](clips(2)), extract(clips(2), SR, "logmel"))
    assert gradient(model, clips(2)).abs().min() > 0


@pytest.mark.parametrize("name", NAMES)
def test_an_export_takes_any_batch_and_length_and_keeps_its_gradient(name):
    layer, any_size = Extract(name, sr=SR), torch.export.Dim.DYNAMIC
    program = torch.export.export(layer, (clips(2),), dynamic_shapes=({0: any_size, 1: any_size},))
    torch.export.save(program, file := io.BytesIO())
    exported, y = torch.export.load(file).module(), clips(3, 2.3)
    assert_equal_to_rounding(exported(y), layer(y))
    assert_equal_to_rounding(gradient(exported, y), gradient(layer, y))


def test_per_clip_gradients_under_vmap():
    layer, y = Extract("logmel", sr=SR), clips(3)
    found = torch.vmap(torch.func.grad(lambda clip: layer(clip).square().sum()))(y)
    assert_equal_to_rounding(found, gradient(layer, y))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_on_cuda_under_autocast(name):
    layer, y = Extract(name, sr=SR), clips(3)
    expected = layer(y), gradient(layer, y)
    with torch.autocast("cuda"):
        assert_equal_to_rounding(layer.cuda()(y.cuda()).cpu(), expected[0])
    torch.testing.assert_close(
        gradient(layer, y.cuda()).cpu(), expected[1], rtol=0, atol=1e-3 * expected[1].abs().max()
    )


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="Choose from stft"):
        Extract("chroma", sr=SR)
    with pytest.raises(UsageError, match="no parameter 'mels'"):
        Extract("mel", sr=SR, mels=3)
    with pytest.raises(AudioError, match="takes a tensor, not ndarray"):
        Extract("mel", sr=SR)(torch.zeros(999).numpy())
    with pytest.raises(AudioError, match=r"not torch\.int16"):
        Extract("mel", sr=SR)(torch.zeros(999, dtype=torch.int16))
