"""HTTP: the application that both commands' services share, and the routes of ``featstore serve``."""

import os

from featstore.internal.extras import needs_extra


def serve(
    folder: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    cache: str | os.PathLike[str] | None = None,
    cache_size: float = 1000,
    device: str = "auto",
) -> None:
    """Serve until SIGTERM or Ctrl-C. The arguments are those of ``featstore serve``; ``cache_size`` is in MB.

    Raises:
        UsageError: ``folder`` is a store, or ``host`` is not loopback and ``$FEATSTORE_TOKEN`` is not set.
        FeatstoreError: The folder, the cache, the device or the address cannot be used.
    """
    with needs_extra("serve", "Serving"):
        from featstore.service import features

    features.serve(folder, host, port, cache, cache_size, device)
