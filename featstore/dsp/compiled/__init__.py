"""The loops that numba compiles for a CPU. Each has a twin in plain torch, beside its one caller.

The twins serve CUDA, gradients and tracing. numba is imported, and the machine code loaded, on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
