"""Anomaly detectors and a fault classifier, trained on featstore's stores.

``__init__.pyi`` lists the public names. Each is imported on first use, so a command loads only the libraries it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
