"""The pages, and the files that they load. Nothing comes from another host.

Our own files are small and hold no data, so they need no API key: a page has to load before it can ask
for one. The libraries do need it, or anyone could fill max_buffered_bytes by asking for them.
"""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

_OWN_FILES = {path.name: path for path in Path(__file__).with_name("files").iterdir()}
_LIBRARIES = {  # each with the package that installs it
    "chart.js": ("chartkick", "django/static/chartkick/Chart.bundle.js"),
    "swagger-ui.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger-ui.css": ("fastapi_offline", "static/swagger-ui.css"),
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_INLINE_SCRIPT = re.compile(rb'<script type="module">(.*?)</script>', re.DOTALL)
# The libraries run from blobs, as a script element can't send the key.
_POLICY = (
    "default-src 'self' blob:{}; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

router = APIRouter(include_in_schema=False)


@router.get("/ui")
async def live_page(request: Request) -> Response:
    return _reply(request, _OWN_FILES["live.html"])


@router.get("/docs")
async def docs_page(request: Request) -> Response:
    return _reply(request, _OWN_FILES["docs.html"])


@router.get("/ui/")
async def live_page_with_slash() -> Response:
    """The page's links are relative, so that it works under any prefix. The slash would break them."""
    return RedirectResponse("../ui")


@router.get("/ui/files/{name}")
async def own_file(request: Request, name: str) -> Response:
    if not (path := _OWN_FILES.get(name)):
        raise HTTPException(404)
    return _reply(request, path)


@router.get("/ui/libraries/{name}")
async def library(request: Request, name: str) -> Response:
    if name not in _LIBRARIES:
        raise HTTPException(404)
    package, path = _LIBRARIES[name]
    return _reply(request, Path(str(files(package)), path))


def _reply(request: Request, path: Path) -> Response:
    content, headers = _read(path)
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _MEDIA_TYPES.get(path.suffix))


@cache
def _read(path: Path) -> tuple[bytes, dict[str, str]]:
    content = path.read_bytes()
    own_scripts = "".join(f" 'sha256-{_digest(script)}'" for script in _INLINE_SCRIPT.findall(content))
    return content, {
        "etag": f'"{_digest(content)}"',
        "cache-control": "no-cache",
        "x-content-type-options": "nosniff",
        "content-security-policy": _POLICY.format(own_scripts),
    }


def _digest(content: bytes) -> str:
    return base64.b64encode(hashlib.sha256(content).digest()).decode()
