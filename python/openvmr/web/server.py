"""Run the page on this machine's loopback address."""

import os
import secrets
import socket
from contextlib import nullcontext
from pathlib import Path

from openvmr.common.defaults import DEFAULT_PORT
from openvmr.common.errors import OpenVMRError
from openvmr.indexing.speech import speech_track
from openvmr.search.api import choose_look, choose_scorer
from openvmr.web.collection import Collection


def serve(
    path: str | Path,
    *,
    port: int | None = None,
    token: str | None = None,
    open_browser: bool = False,
    transcribe: bool = True,
    model: str | Path | None = None,
    encoder: str | None = None,
    stride: float | None = None,
    device: str = "auto",
) -> None:
    """Serve the search page for a video or a folder until interrupted. Its address is printed.

    Without a `port` it takes the default one or, if that is in use, any that is free. Only requests with the
    `token` are answered. It defaults to the environment's OPENVMR_TOKEN, or else to a new random one.
    """
    import uvicorn

    from openvmr.web.access import chosen_token, opened_in_browser
    from openvmr.web.app import create_app

    chosen = chosen_token(token)
    token = chosen or secrets.token_hex(16)
    with _listen(port) as listener:
        scorer = choose_scorer(model, encoder, stride, device)
        collection = Collection(Path(path), scorer, choose_look(model, device), speech_track(transcribe, device))
        app = create_app(collection, token)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # A script's output often goes to a log that others can read, and a script knows its own token.
        print(f"The search page is at {address}/{'YOUR_TOKEN' if chosen else token}/ (Ctrl+C to stop)", flush=True)
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=1)
        with opened_in_browser(f"{address}/{token}/") if open_browser else nullcontext():
            uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port < 1 << 16:
        raise OpenVMRError(f"the port is {port}; it must be from 0 to 65535")
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise OpenVMRError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits 40 ms for an acknowledgement.
    return listener
