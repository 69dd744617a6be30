"""Importing code that the caller has named as ``package.module:name``."""

import os
import sys
from pkgutil import resolve_name
from typing import Any

from featstore.errors import UsageError


def import_named(reference: str) -> Any:
    """The object that ``package.module:name`` names. The module is installed, or lies in the current folder."""
    sys.path.append(folder := os.getcwd())  # noqa: PTH109
    try:
        return resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"'{reference}' cannot be imported: {str(error).rstrip('.')}. "
            "Give package.module:name, for a module that is installed or lies in the current folder."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
