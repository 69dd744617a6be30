"""What each feature is. To add one, write a subclass of ``Feature`` in a file here, and name it in ``FEATURES``."""

FEATURES = {
    "logmel": "mel:LogMel",
    "mel": "mel:Mel",
    "mfcc": "mfcc:Mfcc",
    "chroma": "chroma:Chroma",
    "contrast": "contrast:Contrast",
    "tonnetz": "constantq:Tonnetz",
    "mixed": "mixed:Mixed",
    "mixed-hpss": "mixed:MixedHpss",
    "pcen": "pcen:Pcen",
    "pcen-image": "pcen:PcenImage",
    "stft": "stft:Stft",
    "mfcc-delta": "mfcc:MfccDelta",
    "cqt": "constantq:Cqt",
    "chroma-cqt": "constantq:ChromaCqt",
    "centroid": "descriptors:Centroid",
    "bandwidth": "descriptors:Bandwidth",
    "rolloff": "descriptors:Rolloff",
    "flatness": "descriptors:Flatness",
    "rms": "waveform:Rms",
    "zcr": "waveform:ZeroCrossingRate",
}
DEFAULT_FEATURES = ("logmel", "mixed")
