"""The routes that list a folder's stores and serve them read-only."""

import logging
import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response

from featstore.errors import StoreError
from featstore.store.reader import Store
from featstore.store.table import RECORD

log = logging.getLogger(__name__)
_NAME = r"[^./\\\0][^/\\\0]*"
# A store's own files and no others: a node's metadata, or a chunk.
_SERVED = re.compile(rf"{_NAME}\.zarr/(({_NAME}/){{0,2}}zarr\.json|({_NAME}/){{2}}c\.\d+\.0)")


def _served(folder: Path, key: str) -> Path | None:
    """The file for ``key``, if it may be served. A link could lead anywhere, so none is followed."""
    path = folder / key
    try:
        return path if _SERVED.fullmatch(key) and path.resolve(strict=True) == path and path.is_file() else None
    except (OSError, RuntimeError):
        return None


@lru_cache(maxsize=256)
def _about(path: Path, commit: tuple[int, ...]) -> dict[str, Any] | None:
    try:
        store = Store(path)
    except StoreError:
        return None
    about = {"machine": store.machine, "ids": store.ids, "features": store.features, "clips": len(store.clips())}
    return {"name": path.name, "url": f"/stores/{quote(path.name, errors='replace')}", **about}


def routes(folder: Path) -> APIRouter:
    """``folder`` must be resolved."""
    router = APIRouter()
    for link in (path for path in folder.glob("*.zarr") if path.is_symlink()):
        log.warning("%s is a link, so it is not served.", link)

    @router.get("/stores/", include_in_schema=False)
    @router.get("/stores", summary="List the stores")
    def stores() -> list[dict[str, Any]]:
        found = []
        for path in sorted(folder.glob("*.zarr")):
            if record := _served(folder, f"{path.name}/{RECORD}"):
                status = record.stat()
                found.append(_about(path, (status.st_ino, status.st_size, status.st_mtime_ns)))
        return [about for about in found if about]

    @router.head("/stores/{key:path}", include_in_schema=False)
    @router.get("/stores/{key:path}", summary="Read a store as Zarr", response_class=Response)
    def read(key: str, request: Request) -> Response:
        """`key` is a store's name and a file of it, such as `fan.zarr/zarr.json`."""
        request.scope["featstore.claim"].check()
        try:
            # Read at once: a build may replace the file between a look at its size and its bytes.
            data = path.read_bytes() if (path := _served(folder, key)) else None
        except FileNotFoundError:
            data = None
        except PermissionError:
            raise HTTPException(403, "The service may not read this file.") from None
        if data is None:
            raise HTTPException(404, "There is no such store or file. /stores lists the stores.")
        kind = "application/json" if key.endswith(".json") else "application/octet-stream"
        return Response(data, media_type=kind, headers={"Cache-Control": "no-cache"})

    return router
