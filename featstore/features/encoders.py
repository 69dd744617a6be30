"""Running a pretrained encoder with transformers, up to the layer that is wanted."""

import json
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from featstore.errors import FeatstoreError
from featstore.features.architectures import architecture_of

if TYPE_CHECKING:
    from featstore.features.embedding import Encode

_CLIPS_AT_ONCE = {"cpu": 2, "cuda": 16}  # however short they are, since most encoders pad them
_loading = threading.Lock()


class _Reached(Exception):
    """Carries the hidden states out of the encoder, which has no other way to stop early."""


class _Stop(nn.Module):
    def forward(self, hidden: Tensor, *_: Any, **__: Any) -> None:
        raise _Reached(hidden)


class Encoder:
    def __init__(self, wanted: "Encode", device: torch.device):
        folder = wanted.folder()
        config, settings = (json.loads((folder / n).read_bytes()) for n in ("config.json", "preprocessor_config.json"))
        self._kind = architecture_of(wanted.model, config, settings)
        self._preprocessor = getattr(transformers, self._kind.preprocessor).from_dict(settings)
        kind = getattr(transformers, self._kind.model)
        # Given the weights and not their folder, transformers reads no further file that could name other code.
        model, report = kind.from_pretrained(
            None,
            config=kind.config_class.from_dict(config),
            state_dict=load_file(folder / "model.safetensors"),
            attn_implementation="sdpa",
            dtype=torch.float32,
            output_loading_info=True,
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
            raise FeatstoreError(f"{wanted.model} lacks weights such as {missing[0]}. Save the whole model.")
        self._model = model.encoder if model.config.is_encoder_decoder else model
        layers = [part for part in self._model.modules() if isinstance(part, nn.ModuleList)][-1]
        if wanted.layer < len(layers):
            del layers[wanted.layer :]
            layers.append(_Stop())
        self._model.to(device).eval()

    def _frames(self, y: Tensor) -> Tensor:
        kind = self._kind
        y = nn.functional.pad(y, (0, max(kind.span - y.shape[1], 0)))
        inputs = self._preprocessor(
            list(y.cpu().numpy()), sampling_rate=self._preprocessor.sampling_rate, return_tensors="pt"
        )
        try:
            hidden = self._model(inputs[self._model.main_input_name].to(y.device)).last_hidden_state
        except _Reached as reached:
            (hidden,) = reached.args
        frames = hidden[:, kind.class_tokens :].unflatten(1, (kind.bands, -1))
        return frames[:, :, : (y.shape[1] - kind.span) // kind.hop_length + 1].mean(1)  # the rest are of padding

    def __call__(self, y: Tensor) -> Tensor:
        """(clips, frames, width). A clip that is too long for the encoder goes through it in equal parts."""
        parts, batches = -(-y.shape[1] // self._kind.longest), y.split(_CLIPS_AT_ONCE[y.device.type])
        return torch.cat([torch.cat([*map(self._frames, batch.tensor_split(parts, 1))], 1) for batch in batches])


@lru_cache(maxsize=2)
def _load(wanted: "Encode", device: torch.device) -> Encoder:
    hub = transformers.utils.logging
    verbosity, bars = hub.get_verbosity(), hub.is_progress_bar_enabled()
    hub.set_verbosity_error()  # it would list the weights of the head that is left off
    hub.disable_progress_bar()
    try:
        return Encoder(wanted, device)
    finally:
        hub.set_verbosity(verbosity)
        if bars:
            hub.enable_progress_bar()


def loaded(wanted: "Encode", device: torch.device) -> Encoder:
    with _loading, torch.inference_mode(False):
        return _load(wanted, device)
