"""``embedding``: the hidden states of a pretrained audio encoder. This part finds it, and needs no transformers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64

from featstore.errors import FeatstoreError, UsageError
from featstore.features.definition import Definition, Implementation, UnavailableError, parameter
from featstore.internal.extras import needs_extra

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_MODEL = "MIT/ast-finetuned-audioset-10-10-0.4593"
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_FILES = (_CONFIG, _PREPROCESSOR, "model.safetensors")


def locate(model: str, *, download: bool) -> Path:
    """The folder with a model's files: ``model`` itself, or its place in the Hugging Face cache."""
    if (folder := Path(model)).is_absolute():
        if missing := [name for name in _FILES if not (folder / name).is_file()]:
            raise UnavailableError(f"{folder} has no {missing[0]}. A model's folder holds {', '.join(_FILES)}.")
        return folder
    with needs_extra("embedding", "'embedding'"):
        from huggingface_hub import hf_hub_download
    try:
        config = Path(hf_hub_download(model, _CONFIG, local_files_only=not download))
        for name in _FILES[1:]:  # all of one revision
            hf_hub_download(model, name, revision=config.parent.name, local_files_only=not download)
    except Exception as error:  # the hub's client has no common base for its errors
        problem = f"cannot be downloaded ({type(error).__name__})" if download else "has not been downloaded"
        raise UnavailableError(
            f"The model {model} {problem}. Give a Hugging Face name, or a folder with {', '.join(_FILES)}: "
            "to featstore build as --set embedding.model=MODEL, and to train as --feature MODEL."
        ) from error
    return config.parent


def hash_of(folder: Path) -> str:
    digest = xxh3_64()
    for name in _FILES:
        with (folder / name).open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Encode:
    """The encoder as a function. It holds no weights, so each process that is sent it loads its own."""

    model: str
    code: str
    layer: int
    download: bool

    def __call__(self, y: "Tensor") -> "Tensor":
        with needs_extra("embedding", "'embedding'"):
            from featstore.features.encoders import loaded
        return loaded(self, y.device)(y)

    def folder(self) -> Path:
        if hash_of(folder := locate(self.model, download=self.download)) != self.code:
            raise FeatstoreError(f"The files in {folder} are not those of {self.model} when the build began.")
        return folder


class Embedding(Definition):
    name, version, thread_safe = "embedding", 1, True

    def __init__(self) -> None:
        self.parameters = {
            "model": parameter("model", str, DEFAULT_MODEL),
            "layer": parameter("layer", int | None, None),
        }

    def implement(self, sr: int, given: Mapping[str, Any], stored: Mapping[str, Any], code: str) -> Implementation:
        """A model is downloaded only if the caller chose it, never because a store or a run names it."""
        from featstore.features.architectures import architecture_of

        params = {"model": DEFAULT_MODEL, "layer": None, **stored, **given}
        if "model" in given and (path := Path(given["model"]).expanduser()).is_dir():
            params["model"] = str(path.absolute())
        model, download = params["model"], "model" in given or not stored
        folder = locate(model, download=download)
        try:
            config, preprocessor = (json.loads((folder / name).read_bytes()) for name in (_CONFIG, _PREPROCESSOR))
            kind, sr = architecture_of(model, config, preprocessor), preprocessor["sampling_rate"]
        except (json.JSONDecodeError, KeyError) as error:
            raise UsageError(f"The configuration in {folder} is damaged or incomplete: {error!r}.") from None
        layer = kind.depth // 2 if params["layer"] is None else params["layer"]
        if not 0 <= layer <= kind.depth:
            raise UsageError(f"embedding.layer is {layer}, but {model} has the layers 0 to {kind.depth}.")
        found = hash_of(folder)
        return Implementation(
            sr, params | {"hop_length": kind.hop_length}, found, Encode(model, found, layer, download)
        )
