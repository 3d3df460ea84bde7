"""The page in real Chromium, against a real server."""

import shutil
import socket
import threading

import pytest
import uvicorn

from openvmr.web.access import opened_in_browser
from openvmr.web.app import create_app
from tests.app.video.footage import blank, write_busy

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

COLOUR_ON_SCREEN = """(player) => {
    const canvas = document.createElement("canvas").getContext("2d");
    canvas.drawImage(player, 0, 0);
    return [...canvas.getImageData(5, 5, 1, 1).data.slice(0, 3)];
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, unindexed):
    """Fails the test if the page throws, or asks anything of another address."""
    with socket.create_server(("127.0.0.1", 0)) as listener, browser.new_page() as page:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(
            uvicorn.Config(create_app(unindexed, "token"), log_level="error", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: address in request.url or request.url.startswith("data:") or faults.append(request.url),
        )
        page.goto(f"{address}/token/")
        yield page
        page.close()
        server.should_exit = True
        thread.join()
    assert faults == []


def ask(page, sentence):
    page.get_by_role("searchbox").fill(sentence)
    page.keyboard.press("Enter")


def colour_while_playing(page, position):
    expect(page.locator("#position")).to_contain_text(position)
    return page.locator("#player").evaluate(COLOUR_ON_SCREEN)


def test_a_search_during_indexing_is_answered_when_it_ends(page, gate):
    expect(page.locator("#summary")).to_contain_text("Indexing: 0 of 4 videos")
    expect(page.locator("#progress")).to_be_visible()
    ask(page, "red")
    expect(page.locator("#detail")).to_contain_text("as soon as")
    gate.set()
    expect(page.locator("#headline")).to_have_text("Found 2 moments")
    expect(page.locator("#summary")).to_have_text("3 videos, 0:02:10 in all")


def test_the_player_jumps_to_moments_and_along_the_timeline(collection, page):
    ask(page, "red")
    expect(page.locator(".times")).to_have_text(["0:00:10 \N{EN DASH} 0:00:20", "0:00:40 \N{EN DASH} 0:00:46"])
    expect(page.locator("#moments img").last).to_have_js_property("naturalWidth", 64)
    page.locator("#moments button").last.click()
    assert colour_while_playing(page, "0:00:4") == pytest.approx([220, 30, 30], abs=30)
    box = page.locator("#timeline").bounding_box()
    page.locator("#timeline").click(position={"x": box["width"] * 0.51, "y": 10})
    assert colour_while_playing(page, "0:00:3") == pytest.approx([128, 128, 128], abs=10)


def test_a_format_that_browsers_cannot_play_is_converted(collection, page):
    ask(page, "green")
    expect(page.locator("#playing")).to_have_text("old/tape.avi (converted)")
    expect(page.locator("#player")).to_have_js_property("readyState", 4)
    assert colour_while_playing(page, "0:00:3") == pytest.approx([30, 200, 30], abs=30)


@pytest.mark.parametrize("name", ["late.mp4", "late.mkv"])
def test_a_file_whose_clock_starts_late_plays_the_moment(collection, page, folder, name):
    write_busy(folder / name, 12, (4, 8), late=30)
    (folder / "street.mp4").unlink()
    ask(page, "red")
    expect(page.locator("#playing")).to_contain_text(name)
    assert colour_while_playing(page, "0:00:05 of") == pytest.approx([220, 30, 30], abs=45)


def test_a_lost_stretch_is_named(collection, page, folder):
    blank(write_busy(folder / "hole.mp4", 60), 0.3, 0.7)
    ask(page, "red")
    expect(page.locator("#skipped")).to_contain_text("hole.mp4 from 0:00:1")


def test_not_here_keeps_the_closest_matches_one_click_away(collection, page):
    ask(page, "blue")
    expect(page.locator("#headline")).to_have_text("Not in what could be read")
    expect(page.locator("#moments li")).to_have_count(0)
    page.get_by_role("button", name="Show the closest matches").click()
    expect(page.locator("#moments li").first).to_be_visible()


def test_the_file_that_opens_the_browser_leads_to_the_page_and_sets_no_cookie(collection, page, browser, monkeypatch):
    with browser.new_page() as other:
        monkeypatch.setattr("webbrowser.open", other.goto)
        with opened_in_browser(page.url):
            expect(other.locator("#summary")).to_contain_text("3 videos")
        assert other.context.cookies() == []


def test_names_and_sentences_stay_text(collection, page):
    ask(page, "<script>document.title=2</script> yellow &top=0#")
    expect(page.locator(".name")).to_have_text("<img src=x onerror=document.title=1>.mp4")
    page.locator("#skipped summary").click()
    expect(page.locator("#skipped li")).to_contain_text("<b>broken.mp4: not a readable video")
    assert page.title() == "OpenVMR"
