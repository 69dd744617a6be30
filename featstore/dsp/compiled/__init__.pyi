from . import loops
from .choice import LANES, applies

__all__ = ["LANES", "applies", "loops"]
