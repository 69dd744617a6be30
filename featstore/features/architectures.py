"""The kinds of pretrained encoder that ``embedding`` runs, and how each one's hidden states lie in time."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

from featstore.errors import UsageError

_Json = Mapping[str, Any]
_KALDI_HOP, _KALDI_WINDOW = 0.01, 0.025  # seconds
_LONGEST_SECONDS = 30  # for encoders without a limit, whose attention grows with the square of the length


class Architecture(NamedTuple):
    model: str  # the classes in transformers
    preprocessor: str
    depth: int
    hop_length: int  # samples from one frame to the next
    span: int  # samples in the first frame
    longest: int  # samples in one input
    bands: int = 1  # tokens per frame, which come band by band
    class_tokens: int = 0  # before those


def _ast(config: _Json, preprocessor: _Json) -> Architecture:
    hop, window = (round(seconds * preprocessor["sampling_rate"]) for seconds in (_KALDI_HOP, _KALDI_WINDOW))
    return Architecture(
        "ASTModel",
        "ASTFeatureExtractor",
        depth=config["num_hidden_layers"],
        hop_length=config["time_stride"] * hop,
        span=window + (config["patch_size"] - 1) * hop,
        longest=window + (config["max_length"] - 1) * hop,
        bands=(config["num_mel_bins"] - config["patch_size"]) // config["frequency_stride"] + 1,
        class_tokens=2,
    )


def _whisper(config: _Json, preprocessor: _Json) -> Architecture:
    hop = 2 * preprocessor["hop_length"]
    longest = config["max_source_positions"] * hop
    return Architecture("WhisperModel", "WhisperFeatureExtractor", config["encoder_layers"], hop, 1, longest)


def _wav2vec2(config: _Json, preprocessor: _Json) -> Architecture:
    strides, depth = config["conv_stride"], config["num_hidden_layers"]
    span = 1 + sum((kernel - 1) * prod(strides[:i]) for i, kernel in enumerate(config["conv_kernel"]))
    longest = _LONGEST_SECONDS * preprocessor["sampling_rate"]
    return Architecture("Wav2Vec2Model", "Wav2Vec2FeatureExtractor", depth, prod(strides), span, longest)


_ARCHITECTURES = {"audio-spectrogram-transformer": _ast, "whisper": _whisper, "wav2vec2": _wav2vec2}


def architecture_of(model: str, config: _Json, preprocessor: _Json) -> Architecture:
    """From a model's two configuration files. They choose among these classes, and never bring code of their own."""
    kind = "quantised" if "quantization_config" in config else config["model_type"]
    if kind not in _ARCHITECTURES:
        raise UsageError(
            f"{model} is a {kind} model, but 'embedding' runs {', '.join(_ARCHITECTURES)}. "
            "Wrap any other with featstore.feature."
        )
    return _ARCHITECTURES[kind](config, preprocessor)
