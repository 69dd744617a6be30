"""``stft``, and the framing that the spectral features share."""

from typing import Any

import numpy as np

from featstore import dsp
from featstore.dsp.framing import PAD_MODES, Framing
from featstore.features.feature import Array, Bands, Feature, Tolerance, limited, optional
from featstore.features.reference import error_of_peak

MOST_OVERLAP = 64
_WINDOWS = ("hann", "hamming", "blackman", "blackmanharris", "nuttall", "flattop", "bartlett", "cosine", "boxcar")


def at_least_a_frame(y: Array, framing: Framing) -> Array:
    """librosa refuses an uncentred clip that is shorter than a frame. A store cannot, so it adds zeros."""
    return np.pad(y, (0, framing.shortest - len(y))) if len(y) < framing.shortest else y


class Spectral(Feature):
    n_fft: int = limited(2048, 16, 65_536)
    hop_length: int = limited(512, 4, 65_536)
    win_length: int | None = optional(None, 16, 65_536)
    window: str = optional("hann", choices=_WINDOWS)
    center: bool = optional(True)
    pad_mode: str = optional("constant", choices=PAD_MODES)

    @property
    def framing(self) -> Framing:
        return Framing(self.n_fft, self.hop_length, self.win_length, self.window, self.center, self.pad_mode)

    def check(self) -> None:
        if self.win_length and self.win_length > self.n_fft:
            raise ValueError(f"win_length is {self.win_length}, but cannot exceed n_fft ({self.n_fft})")
        if self.n_fft % 2:
            raise ValueError(f"n_fft is {self.n_fft}, but must be even")
        if self.n_fft > MOST_OVERLAP * self.hop_length:
            raise ValueError(f"hop_length is {self.hop_length}, but must be at least n_fft / {MOST_OVERLAP}")

    def cost(self, samples: int) -> int:
        return (samples // self.hop_length + 1) * self.n_fft

    @property
    def frame_seconds(self) -> float:
        return self.hop_length / self.sr

    def framed(self, y: Array) -> dict[str, Any]:
        """The clip and its framing, as librosa's keywords."""
        framing = self.framing
        if self.center and self.pad_mode == "reflect" and len(y) % self.hop_length == 0:
            # At these lengths librosa's own padding can take its very last sample from the wrong place.
            y, framing = np.pad(y, framing.margin, "reflect"), framing._replace(center=False)
        return {"y": at_least_a_frame(y, framing), **framing._asdict()}

    def magnitudes(self, y: Array) -> Array:
        """librosa's spectrogram, (bins, frames)."""
        import librosa

        return np.abs(librosa.stft(**self.framed(y)))


class Stft(Spectral):
    hop_length: int = limited(0, 4, 65_536)  # by default a quarter of the window, as in librosa.stft
    tolerance = Tolerance(error_of_peak, 1e-4, "of peak")
    needs_power = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hop_length", self.hop_length or (self.win_length or self.n_fft) // 4)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return batch.magnitudes(self.framing)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        return self.magnitudes(y).T

    @property
    def bands(self) -> Bands:
        edges = (np.arange(self.n_fft // 2 + 2) - 0.5) * self.sr / self.n_fft
        return Bands(slice(0, len(edges) - 1), edges.clip(0, self.sr / 2), "magnitude")
