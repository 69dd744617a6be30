"""librosa-exact audio features, batched on CUDA or CPU and cached in Zarr stores.

``__init__.pyi`` lists the public names. Each is imported on first use, so that reading a store or asking for help
never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
