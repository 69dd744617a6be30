"""Pure functions from tensors to tensors, on any device.

Audio is (clips, samples) and spectra are (clips, frames, bins), all float32. Clips of different lengths are padded
with zeros and come with ``lengths``, a tensor on their device; ``None`` says that there is no padding.
"""
