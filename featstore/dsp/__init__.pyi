from . import blocks, chroma, constantq, contrast, delta, descriptors, layout, mel, pcen, spectrum
from .batch import Batch
from .layout import Frames

__all__ = [
    "Batch",
    "Frames",
    "blocks",
    "chroma",
    "constantq",
    "contrast",
    "delta",
    "descriptors",
    "layout",
    "mel",
    "pcen",
    "spectrum",
]
