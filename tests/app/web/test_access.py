"""Only the holder of the token is answered, and the token stays where other users cannot see it."""

import re
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from fastapi.testclient import TestClient

import openvmr
from openvmr.web.app import create_app
from openvmr.web.collection import url_key

TOKEN = "a-token-of-my-own-choice"


def test_nothing_is_answered_without_the_token(collection, folder):
    client = TestClient(create_app(collection, TOKEN), "http://127.0.0.1:8765")
    video = f"/api/videos/{url_key(folder / 'street.mp4')}"
    for route in ("/", "/page.js", "/openapi.json", "/api/status", "/api/search?q=red", video, f"{video}/thumbnail"):
        for wrong in ("", f"/{TOKEN[:-1]}", f"/{TOKEN}x", "/é"):
            assert client.get(wrong + route).status_code == 401
        assert client.get(route, headers={"Authorization": "Bearer "}).status_code == 401
        assert client.get(route, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        response = client.get(f"/{TOKEN}{route}")
        assert (response.status_code, response.headers["Referrer-Policy"]) == (200, "no-referrer")
    assert client.get(f"/{TOKEN}").url.path == f"/{TOKEN}/"
    assert not client.cookies


@pytest.fixture
def served(colours, colour_video, monkeypatch, capsys):
    """Runs `serve` up to the point where it would wait for requests. Gives its output, and what the browser got."""

    def run(**options):
        opened = []

        def browse(address):
            file = Path(url2pathname(urlparse(address).path))
            opened.extend([address, file, file.stat().st_mode & 0o777, file.read_text()])

        monkeypatch.setattr("webbrowser.open", browse)
        monkeypatch.setattr("uvicorn.Server.run", lambda server, _: server.config.app.state.collection.wait())
        openvmr.serve(colour_video("a.mp4", 2), port=0, open_browser=True, **options)
        return capsys.readouterr().out, *opened

    monkeypatch.delenv("OPENVMR_TOKEN", raising=False)
    return run


def test_the_browser_gets_a_new_token_through_a_private_file(served):
    printed, argument, file, mode, contents = served()
    address, token = re.search(r"(http://127\.0\.0\.1:\d+/(\w{32})/) ", printed).groups()
    assert (token in argument, mode, address in contents, file.exists()) == (False, 0o600, True, False)
    assert token not in served()[0]


def test_a_script_sets_the_token_and_it_is_not_printed(served, monkeypatch):
    monkeypatch.setenv("OPENVMR_TOKEN", TOKEN)
    printed, *_, contents = served()
    assert (TOKEN in printed, f"/{TOKEN}/" in contents) == (False, True)
    for weak in ("", "short", f"{TOKEN}/"):
        with pytest.raises(openvmr.OpenVMRError, match="16 or more"):
            served(token=weak)
