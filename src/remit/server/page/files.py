"""Serve the page, and the sign-in form that stands in for it when there is no token."""

from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# A browser sends no token for these. They are the same on every host, and hold nobody's data.
ASSETS = [f"/static/{file.name}" for file in _FOLDER.iterdir() if file.suffix in (".css", ".js")]
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@cache
def _read(name: str) -> bytes:
    return (_FOLDER / name).read_bytes()


def _file(name: str, status: int = 200) -> Response:
    return Response(_read(name), status, _HEADERS, _TYPES[Path(name).suffix])


async def asset(request: Request) -> Response:
    """Only the paths in `ASSETS` are routed here."""
    return _file(request.scope["path"].rpartition("/")[2].strip())


async def page(request: Request) -> Response:
    return _file("page.html")


def sign_in() -> Response:
    response = _file("sign-in.html", 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
