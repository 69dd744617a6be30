"""``embedding`` beside transformers' own hidden states. All encoders but whisper-tiny are tiny, with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import featstore
import train
from featstore import UsageError, extract
from featstore.features import FEATURES
from featstore.features.embedding import locate
from tests.support import SR, build, counts, sound, write, write_many

transformers = pytest.importorskip("transformers", reason="needs the embedding extra")
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
WHISPER = "openai/whisper-tiny"


def save_ast(folder, seed=0):
    """With a classifier's head, as the default model has. It takes a second of audio, in 3 bands of 9 patches."""
    torch.manual_seed(seed)
    model = transformers.ASTForAudioClassification(transformers.ASTConfig(**TINY, num_mel_bins=40, max_length=100))
    preprocessor = transformers.ASTFeatureExtractor(num_mel_bins=40, max_length=100)
    for part in (model, preprocessor):
        part.save_pretrained(folder)
    return model.eval().base_model, preprocessor


@torch.no_grad()
def hidden_states(model, preprocessor, y):
    inputs = preprocessor(y, sampling_rate=SR, return_tensors="pt")[model.main_input_name]
    outputs = model(inputs, output_hidden_states=True)
    return [states[0] for states in (*outputs.hidden_states[:-1], outputs.last_hidden_state)]


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_the_default_architecture_gives_a_frame_per_patch_in_time(layer):
    saved, clips = save_ast("ast"), [sound(0, 0.5), sound(1, 1.6), sound(2, 0.01)]
    short, long, tiny = extract(clips, SR, "embedding", model="ast", layer=layer)

    def expected(y, frames):
        return hidden_states(*saved, y)[layer][2:].view(3, 9, 16).mean(0)[:frames]

    torch.testing.assert_close(short, expected(clips[0], 4))
    torch.testing.assert_close(long, torch.cat([expected(half, 7) for half in np.split(clips[1], 2)]))
    assert tiny.shape == (1, 16)


def test_wav2vec2():
    config = transformers.Wav2Vec2Config(**TINY, conv_dim=(8,) * 7, num_conv_pos_embeddings=16)
    saved = transformers.Wav2Vec2Model(config).eval(), transformers.Wav2Vec2FeatureExtractor()
    for part in saved:
        part.save_pretrained("wav2vec2")
    found = extract(np.stack([sound(0), sound(1)]), SR, "embedding", model="wav2vec2")
    torch.testing.assert_close(found[1], hidden_states(*saved, sound(1))[1])


def test_whisper_from_the_hub():
    try:
        folder = locate(WHISPER, download=True)
    except UsageError as error:
        pytest.skip(str(error))
    write("pump/a.wav", y := sound(0, 2))
    build(features="embedding", params={"embedding": {"model": WHISPER, "layer": 1}})
    store = featstore.open("pump.zarr")
    saved = transformers.WhisperModel.from_pretrained(folder).encoder, transformers.WhisperFeatureExtractor()
    np.testing.assert_allclose(store.read(store.clips()[0], "embedding"), hidden_states(*saved, y)[1][:100], atol=1e-4)
    assert store.recipe("embedding").feature.frame_seconds == 0.02
    assert counts(build(features=None)) == (0, 1, 0, 0)


def test_the_weights_are_in_the_key_and_a_run_scores_with_them(shell):
    save_ast("ast")
    write_many("pump/ok", 12)
    write_many("pump/bad", 2)
    assert shell("featstore build --root pump --sr 8000 --features embedding --set embedding.model=ast").code == 0
    assert featstore.open("pump.zarr").recipe("embedding").sr == SR
    assert counts(build(features="embedding")) == (0, 14, 0, 0)
    train.run("pump.zarr", "run", model="signature")
    expected = train.score("run", "pump.zarr").verdicts[0].score
    assert train.score("run", "pump/bad").verdicts[0].score == pytest.approx(expected, 1e-3)

    shutil.move("ast", "moved")
    save_ast("ast", seed=1)
    with pytest.raises(UsageError, match="not the 'embedding' whose values were stored"):
        train.score("run", "pump/bad")
    assert train.score("run", "pump/bad", feature="moved").verdicts[0].score == pytest.approx(expected, 1e-3)
    assert counts(build(features="embedding")) == (14, 0, 0, 0)


def test_a_store_or_a_request_cannot_choose_a_download(monkeypatch, caplog):
    save_ast("ast")
    write("pump/a.wav")
    build(features="logmel,embedding", params={"embedding": {"model": "ast"}})
    record = Path("pump.zarr/zarr.json")
    record.write_text(record.read_text().replace(json.dumps(str(Path("ast").absolute())), '"someone/model"'))
    local = []

    def download(*_, local_files_only, **__):
        local.append(local_files_only)
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert counts(build()) == (0, 1, 0, 0)
    assert "its values stay as they are" in caplog.text
    store = featstore.open("pump.zarr")
    for attempt in (lambda: build(features="embedding"), store.recipe("embedding").with_code):
        with pytest.raises(UsageError, match="someone/model has not been downloaded"):
            attempt()
    with pytest.raises(UsageError, match=r"MIT/ast-\S+ cannot be downloaded"):
        build(out="new", features="embedding")
    assert local == [True, True, True, False]
    assert "embedding" not in FEATURES  # which are all that the service computes


def test_mistakes():
    save_ast("ast")
    with pytest.raises(UsageError, match="has the layers 0 to 2"):
        extract(sound(0), SR, "embedding", model="ast", layer=3)
    Path("ast/config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UsageError, match="is a bert model"):
        extract(sound(0), SR, "embedding", model="ast")
    Path("ast/model.safetensors").unlink()
    with pytest.raises(UsageError, match=r"has no model\.safetensors"):
        extract(sound(0), SR, "embedding", model="ast")
