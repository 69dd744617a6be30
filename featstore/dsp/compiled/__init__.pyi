from . import loops
from .choice import applies

__all__ = ["applies", "loops"]
