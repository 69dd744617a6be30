from . import chroma, constantq, contrast, layout, mel, pcen
from .batch import Batch
from .layout import Frames

__all__ = ["Batch", "Frames", "chroma", "constantq", "contrast", "layout", "mel", "pcen"]
