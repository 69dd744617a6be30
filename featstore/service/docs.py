"""The page at /docs: Swagger UI, served from this machine, since a plant's network may reach no other."""

from html import escape

from fastapi import APIRouter, FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}: routes</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/files/swagger-ui.css">
<div id="routes"></div>
<script src="docs/files/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({{ url: "openapi.json", dom_id: "#routes", deepLinking: true }})</script>
</html>
"""


def documented_app(title: str, version: str) -> FastAPI:
    """An application that describes its routes at /docs."""
    docs = APIRouter()

    @docs.get("/docs")
    async def page() -> HTMLResponse:
        return HTMLResponse(_PAGE.format(title=escape(title)))

    app = FastAPI(title=title, version=version, docs=docs, redirect_slashes=False)
    app.mount("/docs/files", StaticFiles(packages=[("fastapi_offline", "static")]))
    return app
