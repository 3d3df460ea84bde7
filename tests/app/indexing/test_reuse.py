"""Earlier work is reused only where it gives what fresh work would."""

import errno
import hashlib
import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import openvmr
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing import cache, frames
from openvmr.indexing.embedding import embed_chunks
from tests.app.conftest import Colours, indexed
from tests.app.video.footage import write_busy


@pytest.mark.parametrize("seed", range(40))
def test_a_small_or_dim_change_in_noise_is_embedded(seed):
    rng, encoder = np.random.default_rng(seed), Colours()
    gain, grain = rng.choice([0.03, 0.065, 0.3, 0.8]), rng.choice([0, 1, 3])
    scene = rng.choice([8, 40]) + gain * np.kron(rng.uniform(60, 140, (4, 4, 3)), np.ones((28, 28, 1)))
    pictures = np.repeat(scene[None], 6, 0)
    side, step = [(8, 50 * gain + 4 * grain + 2), (28, 25 * gain + grain + 1.5)][seed % 2]
    top, left = rng.integers(20, 80, 2)
    pictures[4, top : top + side, left : left + side] += step
    pictures += rng.normal(0, grain, pictures.shape)
    pictures[:, :12, :30:2] = 255  # A camera's clock.
    list(embed_chunks(pictures.round().clip(0, 255).astype(np.uint8), encoder))
    assert encoder.frames_embedded == 2


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_a_growing_recording_is_indexed_from_where_it_ended(colours, tmp_path, monkeypatch, name):
    whole = write_busy(path := tmp_path / name, 200, (170, 180)).read_bytes()
    begun, samples = [], frames.Samples
    monkeypatch.setattr(frames, "Samples", lambda *a, first_row: begun.append(first_row) or samples(*a, first_row))
    for share in (0.4, 0.8, 1):
        path.write_bytes(whole[: int(len(whole) * share)])
        (grown,) = indexed(colours, [path])
    assert (begun, len(cache.list_entries())) == ([0, 32, 64], 1)
    cache.clear_index()
    (fresh,) = indexed(once := Colours(), [path])
    assert torch.equal(grown.frames.rows, fresh.frames.rows)
    assert grown.skipped == []
    assert colours.frames_embedded <= once.frames_embedded + 2


def test_a_longer_file_with_a_new_header_embeds_only_what_is_new(colours, tmp_path):
    for seconds in (39, 44):
        indexed(colours, [write_busy(tmp_path / "a.mp4", seconds, codec="mpeg4")])
    assert 22 <= colours.frames_embedded <= 23


def store_as_version_1(video, rows, duration, path=None):
    key = json.dumps([1, "colours", "1", 2.0, video.stat().st_mtime_ns, cache.sample_hash(video, 5)])
    about = json.dumps({"video": str(path or video), "encoder": "colours", "stride": 2.0, "duration": duration})
    checksum = f"1:{rows.dtype}{rows.shape}:{zlib.crc32(rows.tobytes(), zlib.crc32(about.encode()))}"
    entry = cache.index_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
    save_file({"rows": rows}, entry, {"about": about, "checksum": checksum})


@pytest.mark.parametrize("fault", ["none", "moved", "taken for unchanged", "another file's", "refresh", "pause"])
def test_an_index_of_version_1_keeps_only_what_is_sound(colours, colour_video, tmp_path, fault):
    if fault == "refresh":
        path = write_busy(tmp_path / "a.mp4", 20, (4, 8), options={"x264-params": "keyint=10:intra-refresh=1"})
    else:
        times = [tick / 5 for tick in range(200) if not 50 < tick < 150] if fault == "pause" else None
        path = colour_video("a.ts", 20, {"red": [(4, 8)]}, times=times)
    (right,) = indexed(Colours(), [path])
    cache.clear_index()
    rows, duration = right.frames.rows.numpy(), right.duration
    wrong = {"taken for unchanged": rows[[0] * len(rows)], "none": rows, "moved": rows}.get(fault, np.roll(rows, 2, 1))
    elsewhere = tmp_path / "gone.mp4" if fault in ("moved", "another file's") else None
    store_as_version_1(path, wrong, 20.0 if fault == "pause" else duration, elsewhere)
    assert torch.equal(indexed(colours, [path])[0].frames.rows, right.frames.rows)
    assert colours.frames_embedded == {"none": 0, "taken for unchanged": 1}.get(fault, colours.frames_embedded)
    assert len(cache.list_entries()) == 1 + (fault == "another file's")


@pytest.mark.parametrize("seconds", [20, 40])
def test_extract_never_replaces_another_videos_features(colours, colour_video, command, tmp_path, seconds):
    first, store = colour_video("card/GX01.mp4", 20, {"red": [(18, 20)]}), tmp_path / "store"
    for _ in range(2):
        assert command("extract", first.parent, "--out", store)[0] == 0
        shutil.rmtree(store / ".sources")  # As the first release left it.
    kept = FeatureStore(store)["GX01.mp4"]
    status, _, errors = command("extract", colour_video("card/GX01.mp4", seconds).parent, "--out", store)
    assert (status, "holds another video's features" in errors) == (2, True)
    assert np.array_equal(FeatureStore(store)["GX01.mp4"], kept)
    assert command("extract", colour_video("card/GX01.mp4", 30, {"red": [(18, 20)]}).parent, "--out", store)[0] == 0
    assert FeatureStore(store).duration("GX01.mp4") == 30


def test_a_full_disk_in_extract_is_named(colours, colour_video, tmp_path, monkeypatch):
    openvmr.index(path := colour_video("a.mp4", 10))

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(openvmr.OpenVMRError, match=r"cannot write to the store .*store: No space left on device"):
        openvmr.extract(path, tmp_path / "store")
