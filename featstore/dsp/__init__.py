"""Pure functions from tensors to tensors, on any device.

Audio is (clips, samples) and spectra are (clips, frames, bins), all float32. Clips of different lengths are padded
with zeros and come with ``lengths``, a tensor on their device; ``None`` says that there is no padding.

The names in ``__init__.pyi`` are imported on first use, so that features can be described without loading torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
