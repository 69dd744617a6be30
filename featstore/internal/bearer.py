"""The bearer token, which the services demand and the reader of their stores sends."""

import os
import re

from featstore.errors import UsageError

VARIABLE = "FEATSTORE_TOKEN"
CHALLENGE = 'Bearer realm="featstore"'


def bearer_token() -> str | None:
    token = os.environ.get(VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(f"${VARIABLE} may hold only ASCII letters, digits and punctuation.")
    return token or None
