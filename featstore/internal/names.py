"""Rules for names that both packages must agree on."""

import re
from typing import Any

DEFAULT_ID = "id_00"  # of recordings whose layout names none


def natural_order(text: str) -> str:
    """A key that sorts 2.wav before 10.wav."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), text)


def name_of_code(code: Any) -> str:
    """What a user's feature is called by default: from ``package.module:name``, a function, or a module's class."""
    if isinstance(code, str):
        return re.split("[:.]", code)[-1]
    return getattr(code, "__name__", type(code).__name__.lower())
