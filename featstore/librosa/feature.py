"""``librosa.feature``, with our features. Each has the signature and documentation of librosa's."""

from typing import Any

import librosa.feature as _theirs

from featstore.librosa._chroma import chroma_cqt as chroma_cqt
from featstore.librosa._chroma import chroma_stft as chroma_stft
from featstore.librosa._chroma import tonnetz as tonnetz
from featstore.librosa._descriptors import rms as rms
from featstore.librosa._descriptors import spectral_bandwidth as spectral_bandwidth
from featstore.librosa._descriptors import spectral_centroid as spectral_centroid
from featstore.librosa._descriptors import spectral_contrast as spectral_contrast
from featstore.librosa._descriptors import spectral_flatness as spectral_flatness
from featstore.librosa._descriptors import spectral_rolloff as spectral_rolloff
from featstore.librosa._descriptors import zero_crossing_rate as zero_crossing_rate
from featstore.librosa._mel import delta as delta
from featstore.librosa._mel import melspectrogram as melspectrogram
from featstore.librosa._mel import mfcc as mfcc


def __getattr__(name: str) -> Any:
    return getattr(_theirs, name)


def __dir__() -> list[str]:
    return dir(_theirs)
