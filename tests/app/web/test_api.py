import io
import socket

import av
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from openvmr.web.app import create_app
from openvmr.web.collection import url_key


@pytest.fixture
def client(collection):
    return TestClient(create_app(collection, "token"), "http://127.0.0.1:8765/token")


def search(client, sentence):
    return client.get("/api/search", params={"q": sentence}).json()


def test_status_lists_what_is_indexed_and_what_is_not(client):
    status = client.get("/api/status").json()
    assert (status["indexing"], status["progress"], status["files"], status["error"]) == (False, 1, 4, None)
    assert [(video["video"], video["duration"]) for video in status["videos"][1:]] == [
        ("old/tape.avi", 60),
        ("street.mp4", 60),
    ]
    assert [file["video"] for file in status["skipped"]] == ["<b>broken.mp4"]


def test_a_moment_leads_to_its_scores_picture_and_video(client, folder):
    answer = search(client, "green")
    (moment,) = answer["moments"]
    assert (moment["video"], moment["start"], moment["end"], answer["complete"]) == ("old/tape.avi", 30, 38, True)
    scores = answer["timelines"][moment["id"]]["scores"]
    assert [row for row, score in enumerate(scores) if score > 0.5] == [15, 16, 17, 18]

    address = f"/api/videos/{moment['id']}"
    still = Image.open(io.BytesIO(client.get(f"{address}/thumbnail?time=33").content))
    assert still.getpixel((5, 5)) == pytest.approx((30, 200, 30), abs=10)
    part = client.get(address, headers={"Range": "bytes=10-19"})
    assert (part.status_code, part.content) == (206, (folder / "old/tape.avi").read_bytes()[10:20])
    with av.open(io.BytesIO(client.get(f"{address}/preview?start=30&end=38").content)) as preview:
        assert (preview.streams.video[0].codec_context.name, preview.duration) == ("h264", pytest.approx(8e6, abs=3e5))


def test_changes_to_the_folder_are_noticed(client, collection, colour_video, folder):
    colour_video("videos/street.mp4", 20, {"blue": [(4, 10)]})
    (folder / "old/tape.avi").unlink()
    assert not search(client, "red")["present"]
    collection.wait()
    assert not search(client, "green")["present"]
    assert [(moment["start"], moment["end"]) for moment in search(client, "blue")["moments"]] == [(4, 10)]


def test_only_indexed_videos_are_served(client, folder):
    keys = [url_key(folder / "notes.txt"), url_key(folder / "<b>broken.mp4"), "notes.txt", "..%2Fnotes.txt"]
    for address in [*(f"/api/videos/{key}" for key in keys), "/notes.txt", "/..%2Fapp.py"]:
        assert client.get(address).status_code == 404


def test_other_hosts_and_sites_are_refused(client):
    assert client.get("/api/status", headers={"Host": "localhost:8765"}).status_code == 200
    assert client.get("/api/status", headers={"Host": "example.test"}).status_code == 400
    assert client.get("/api/status", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert client.get("/").headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_bad_requests_say_why(client, folder):
    assert "empty" in search(client, " ")["detail"]
    address = f"/api/videos/{url_key(folder / 'street.mp4')}"
    assert "up to 60 seconds" in client.get(f"{address}/preview?start=70&end=80").json()["detail"]
    assert client.get(f"{address}/thumbnail?time=nan").status_code == 422
    assert client.get(f"{address}/thumbnail?time=1e99").status_code == 200


def test_a_port_in_use_is_a_clear_error(colours, folder, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = command("serve", folder, "--port", taken.getsockname()[1])
    assert status == 2
    assert "already in use" in errors


def test_a_search_is_narrowed_and_takes_an_uploaded_picture_but_no_path(client, folder):
    def found(**params):
        return [(one["video"], one["start"]) for one in client.get("/api/search", params=params).json()["moments"]]

    Image.new("RGB", (9, 9), (30, 200, 30)).save(photo := folder / "green.png")
    key = client.post("/api/pictures", content=photo.read_bytes()).json()["id"]
    assert (
        found(like=key, top=1) == found(like=f"{url_key(folder / 'old/tape.avi')}@33", top=1) == [("old/tape.avi", 30)]
    )
    assert found(q="red green", without="green", all=True, top=1) == [("street.mp4", 10), ("street.mp4", 40)]
    answer = client.get("/api/search", params={"q": "red", "top": 1, "after": "22:00"}).json()
    assert (answer["more"], answer["undated"][-1]["video"]) == (True, "street.mp4")
    for like in (str(photo), f"{folder / 'street.mp4'}@3"):
        assert client.get("/api/search", params={"like": like}).status_code == 404
    assert client.post("/api/pictures", content=b"words").status_code == client.get("/api/search").status_code == 400
