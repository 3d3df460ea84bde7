"""The cache: it resumes, notices changes, and survives damage, a full disk and a second process."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import openvmr
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing import cache, unfinished
from openvmr.indexing.embedding import CHUNK_ROWS, embed_chunks
from openvmr.indexing.progress import Progress
from tests.app.conftest import Colours, indexed

ROOT = Path(__file__).parents[3]
STRIPES = {"red": [(start, start + 6) for start in range(0, 200, 20)], "blue": [(150, 158)]}


def rows_of(encoder, *videos, progress=None):
    return [result.frames.rows for result in indexed(encoder, videos, progress)]


def litter():
    return [
        path.name
        for path in cache.index_folder().rglob("*")
        if not path.match("frame-index/[0-9a-f]*.safetensors") and path.name != "unfinished"
    ]


def test_a_killed_run_goes_on_from_inside_the_video(colours, colour_video, tmp_path, monkeypatch):
    videos = [
        colour_video("1.mp4", 20, {"green": [(4, 8)]}),
        colour_video("2.mp4", 200, STRIPES),
        colour_video("3.mp4", 9),
    ]
    killed_in_fourth_chunk = f"""
import os, signal, openvmr
from tests.app.conftest import Colours

class Doomed(Colours):
    calls = 0
    def embed_frames(self, frames):
        self.calls += 1
        if self.calls == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().embed_frames(frames)

openvmr.register_encoder(Doomed())
openvmr.index({str(tmp_path)!r}, encoder="colours")
"""
    assert subprocess.run([sys.executable, "-c", killed_in_fourth_chunk], cwd=ROOT).returncode == -signal.SIGKILL
    assert [Path(about.video).name for about, _ in cache.list_entries()] == ["1.mp4"]

    resumed = rows_of(colours, *videos)
    assert colours.frames_embedded == 3 + 1 + 1  # The last two chunks of the second video, and the third video.
    assert not litter()
    monkeypatch.setenv("OPENVMR_CACHE", str(tmp_path / "fresh"))
    assert all(map(torch.equal, resumed, rows_of(colours, *videos)))


def test_what_no_run_will_use_is_swept_away(colours, colour_video):
    rows_of(colours, path := colour_video("a.mp4", 10))
    (entry,) = cache.index_folder().glob("*.safetensors")
    work = cache.index_folder() / "unfinished"
    for name in (entry.stem, "abandoned", "recent"):
        (work / name).mkdir()
        (work / name / f".partial of {name}").touch()
    os.utime(work / "abandoned", (0, 0))
    (work / "killed.lock").touch()
    with unfinished.claim(entry.with_stem("running")):
        rows_of(colours, path)
        assert sorted(litter()) == [".partial of recent", "recent", "running.lock"]


def test_a_stored_index_of_version_1_is_found_and_searched(colours, tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "index-v1", tmp_path / "stored")
    os.utime(stored / "red.mp4", ns=(0, 1_700_000_000_000_000_000))  # Git does not keep it.
    (stored / "frame-index").rename(cache.index_folder())
    (moment,) = openvmr.find(stored / "red.mp4", "red").moments
    assert (moment.start, moment.end, colours.frames_embedded) == (4, 8, 0)
    assert [about for about, _ in cache.list_entries()] == [cache.Description("red.mp4", "colours", 2.0, 11.0)]


def test_a_changed_file_or_setting_is_indexed_again(colours, colour_video):
    path = colour_video("a.mp4", 60, {"red": [(50, 55)]})
    assert openvmr.find(path, "red").moments[0].start == pytest.approx(50, abs=2)
    before = path.stat()
    colour_video("a.mp4", 30, {"red": [(5, 10)]})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    openvmr.register_encoder(other := Colours("other colours"))
    for setting in ({}, {"stride": 1}, {"encoder": other.name}):
        embedded = colours.frames_embedded + other.frames_embedded
        answer = openvmr.find(path, "red", **setting)
        assert (answer.moments[0].start, answer.moments[0].end) == pytest.approx((5, 10), abs=1)
        assert max(moment.end for moment in answer.candidates) <= 30
        assert colours.frames_embedded + other.frames_embedded > embedded


def test_new_weights_under_the_old_name_are_indexed_again(colours, colour_video):
    path = colour_video("a.mp4", 10)
    rows_of(colours, path)
    colours.revision = "2"
    rows_of(colours, path)
    assert colours.frames_embedded == 2


def test_a_moved_video_keeps_its_index_and_nothing_is_written_beside_it(colours, colour_video, tmp_path):
    rows_of(colours, path := colour_video("a.mp4", 10))
    rows_of(colours, moved := path.rename(tmp_path / "b.mp4"))
    assert colours.frames_embedded == 1
    assert list(tmp_path.iterdir()) == [moved]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-1] + b"\x55",
        lambda data: data.replace(b"10.0", b"90.0"),
    ],
    ids=["empty", "cut", "a changed number", "a changed duration"],
)
def test_a_damaged_entry_is_rebuilt(colours, colour_video, damage):
    (whole,) = rows_of(colours, path := colour_video("a.mp4", 10, {"red": [(2, 6)]}))
    (entry,) = cache.index_folder().glob("*.safetensors")
    entry.write_bytes(damage(entry.read_bytes()))
    assert torch.equal(*rows_of(colours, path), whole)
    assert colours.frames_embedded == 4


def test_a_full_disk_is_an_error_that_damages_nothing(colours, colour_video, command, tmp_path, monkeypatch):
    rows_of(colours, colour_video("1.mp4", 10))
    kept = {path: path.read_bytes() for path in cache.index_folder().glob("*.safetensors")}
    colour_video("2.mp4", 10, {"red": [(2, 6)]})

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, errors = command("index", tmp_path)
    assert status == 2
    assert "No space left on device" in errors
    assert "OPENVMR_CACHE" in errors
    assert {path: path.read_bytes() for path in cache.index_folder().rglob("*") if path.is_file()} == kept
    assert openvmr.find(tmp_path, "red").present


def test_two_indexers_at_once_embed_each_video_once(colours, colour_video):
    videos = [colour_video(f"{number}.mp4", 70 + number, STRIPES) for number in range(4)]
    encoders = [Colours(), Colours()]
    with ThreadPoolExecutor(2) as pool:  # The locks are the operating system's, as between processes.
        first, second = pool.map(lambda one: {v.video: v.frames.rows for v in indexed(one, videos)}, encoders)
    assert all(torch.equal(first[video], second[video]) for video in videos)
    assert sum(encoder.frames_embedded for encoder in encoders) == 4 * (2 + 2)


def test_ranks_share_the_files_of_a_store(colours, colour_video, command, tmp_path, monkeypatch):
    names = ["a.mp4", "a.mkv", "day 2/a.mp4"]
    for seconds, name in zip((10, 13, 20), names, strict=True):
        colour_video(f"videos/{name}", seconds)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, share in enumerate(["2 videos", "1 video"]):
        monkeypatch.setenv("RANK", str(rank))
        assert command("extract", tmp_path / "videos", "--out", tmp_path / "store")[:2] == (0, f"Extracted {share}\n")
    store = FeatureStore(tmp_path / "store")
    assert (store.info.encoder, store.info.stride) == ("colours", 2.0)
    assert [(store[name].shape, store.duration(name)) for name in names] == [((5, 7), 10), ((7, 7), 13), ((10, 7), 20)]


def test_the_cache_is_listed_and_cleared(colours, colour_video, command, private_cache):
    (private_cache / "mine.txt").write_text("not OpenVMR's")
    assert command("index", colour_video("a.mp4", 10))[:2] == (0, "Indexed 1 video\n")
    assert "0:00:10" in command("cache")[1]
    assert command("cache", "clear")[0] == 0
    assert sorted(path.name for path in private_cache.iterdir()) == ["calibrations", "mine.txt"]
    assert command("cache")[1].startswith("0 indexed")


def test_the_cache_is_its_owners_alone_even_if_it_was_made_open(colours, colour_video, private_cache):
    for folder in (private_cache, cache.index_folder(), private_cache / "calibrations"):
        folder.chmod(0o755)
    rows_of(colours, colour_video("a.mp4", 10))
    assert [folder.stat().st_mode & 0o777 for folder in private_cache.iterdir()] == [0o700, 0o700]
    assert private_cache.stat().st_mode & 0o777 == 0o755  # The user named it, and may have other uses for it.


def test_progress_counts_seconds_of_video(colours, colour_video, capsys):
    rows_of(colours, colour_video("a.mp4", 70), colour_video("b.mp4", 9), progress=(progress := Progress()))
    assert (progress.done, progress.total, progress.seconds_left) == (79, 79, 0)
    assert "0:01:19 of 0:01:19" in capsys.readouterr().err


def test_noise_is_not_a_change_but_a_small_object_is():
    rng, encoder = np.random.default_rng(0), Colours()
    pictures = (128 + rng.normal(0, 3, (CHUNK_ROWS, 224, 224, 3))).astype(np.uint8)
    pictures[20, 101:107, 101:107] = 40
    (rows,) = embed_chunks(pictures, encoder)
    assert (len(rows), encoder.frames_embedded) == (CHUNK_ROWS, 2)


def test_pictures_are_decoded_no_faster_than_they_are_embedded():
    decoded = []
    pictures = (decoded.append(None) or np.zeros((32, 32, 3), np.uint8) for _ in range(50 * CHUNK_ROWS))
    for chunks, _ in enumerate(embed_chunks(pictures, Colours()), 1):
        assert len(decoded) <= (chunks + 1) * CHUNK_ROWS
