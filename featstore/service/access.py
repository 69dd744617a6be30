"""Access control. With a token, a request must carry it. Without one, only local programs and pages are answered."""

import hmac
import ipaddress
import re
from contextlib import suppress
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from featstore.internal.bearer import CHALLENGE, VARIABLE

# These routes reveal nothing about the data, so they need no token.
_PUBLIC = re.compile(r"/|/healthz|/docs|/docs/files/[\w.-]+|/openapi\.json")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def check(path: str, headers: Headers, token: str | None) -> None:
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
        if not known and not _PUBLIC.fullmatch(path):
            raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": CHALLENGE})
        return
    # Any web page can make a browser post to loopback, and by pointing its own name there, read the answers too.
    host = headers.get("host", "localhost")
    if not is_loopback(re.sub(r":\d+$", "", host)):
        raise HTTPException(403, f"Without ${VARIABLE}, this service answers only as localhost.")
    if headers.get("origin", f"//{host}").partition("//")[2] != host:
        raise HTTPException(403, "Other sites' pages may not use this service.")
