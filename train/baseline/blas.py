"""Keeping NumPy's matrix products on one thread.

Ours are small and many. More threads gain nothing on them, and spin in between, which slows down a busy machine.
"""

from functools import cache

from threadpoolctl import ThreadpoolController

from featstore.internal.settings import SharedSetting


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = SharedSetting(lambda: _libraries().limit(limits=1).restore_original_limits).held
