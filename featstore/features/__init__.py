"""What each feature is. To add one, write a subclass of ``Feature`` in a file here, and name it in ``FEATURES``."""

FEATURES = {
    "logmel": "mel:LogMel",
    "mel": "mel:Mel",
    "mfcc": "mel:Mfcc",
    "chroma": "tonal:Chroma",
    "contrast": "contrast:Contrast",
    "tonnetz": "tonal:Tonnetz",
    "mixed": "mixed:Mixed",
    "mixed-hpss": "mixed:MixedHpss",
    "pcen": "pcen:Pcen",
    "pcen-image": "pcen:PcenImage",
    "stft": "stft:Stft",
}
DEFAULT_FEATURES = ("logmel", "mixed")
