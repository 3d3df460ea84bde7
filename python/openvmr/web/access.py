"""Who may use the server: those who hold its token. Every user of a machine can reach its loopback address."""

import os
import re
import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from openvmr.common.errors import OpenVMRError

TOKEN_VARIABLE = "OPENVMR_TOKEN"
_SECONDS_TO_OPEN = 120
_REFUSAL = "open the whole address that `openvmr serve` printed, or send its token as `Authorization: Bearer TOKEN`"


def chosen_token(token: str | None) -> str | None:
    """The token that the user set, if any. It is no command-line option, since other users can list arguments."""
    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None and not re.fullmatch(r"[\w-]{16,}", token, flags=re.ASCII):
        raise OpenVMRError(f"a token, such as {TOKEN_VARIABLE}, needs 16 or more letters, digits, - or _ and no others")
    return token


class RequireToken:
    """Serves the app under `/TOKEN/`, or at `/` to a request with the token in its header, and refuses all else.

    In the path, the token goes with each of the page's relative addresses. A cookie would go to every other port too.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    def _is_token(self, text: str) -> bool:
        return text.isascii() and secrets.compare_digest(text, self._token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        if scope["type"] != "lifespan":
            scheme, _, offered = Headers(scope=scope).get("Authorization", "").partition(" ")
            if self._is_token(scope["path"][1:].partition("/")[0]):
                scope = {**scope, "root_path": f"/{self._token}"}
            elif scheme.lower() != "bearer" or not self._is_token(offered):
                respond = JSONResponse({"detail": _REFUSAL}, 401, {"WWW-Authenticate": "Bearer"})
        await respond(scope, receive, send)


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """Open a private file that leads to `address`, which other users could read among the browser's arguments."""
    within = Path.home() if Path("/snap").is_dir() and os.access(Path.home(), os.W_OK) else None  # Snaps see no /tmp.
    handle, name = tempfile.mkstemp(".html", "openvmr-", within)
    with os.fdopen(handle, "w") as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}"><title>OpenVMR</title>')
    expiry = threading.Timer(_SECONDS_TO_OPEN, Path(name).unlink, [True])
    expiry.start()
    try:
        webbrowser.open(Path(name).as_uri())
        yield
    finally:
        expiry.cancel()
        Path(name).unlink(missing_ok=True)
