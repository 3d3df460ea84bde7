import json
import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch

from openvmr import OpenVMRError
from openvmr.formats.stores.features import FeatureStore, StoreWriter, TextStore

ROWS = np.arange(20 * 16, dtype=np.float16).reshape(20, 16)


def folder_of(path, **arrays):
    path.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(path / f"{name}.npy", array)
    return path


def test_each_kind_of_store(tmp_path):
    folder = folder_of(tmp_path / "store", a=ROWS)
    np.savez(folder / "b.npz", features=ROWS, other=ROWS[:1])
    np.savez(folder / "c.npz", whatever=ROWS)
    torch.save(torch.from_numpy(ROWS).double(), folder / "d.pt")
    (folder / "._a.npy").write_bytes(b"macOS")
    with h5py.File(tmp_path / "store.h5", "w") as file:
        file["e"], file["f/c3d_features"] = ROWS, ROWS
    for store, keys in ((FeatureStore(folder), "abcd"), (FeatureStore(tmp_path / "store.h5"), "ef")):
        assert store.keys == list(keys)
        assert all(store[key].dtype == np.float32 and np.array_equal(store[key], ROWS) for key in keys)
    assert FeatureStore(folder, array="other")["b"].shape == (1, 16)


def test_ids_resolve_with_or_without_a_video_extension(tmp_path):
    with h5py.File(tmp_path / "store.h5", "w") as file:
        for rows, key in enumerate(["s90-d01", "s91-d02.avi", "a_1.0_9.0", "a_1.0_9"], 1):
            file[key] = ROWS[:rows]
    store = FeatureStore(tmp_path / "store.h5")
    assert store.check(["s90-d01.avi", "s91-d02", "a_1.0_9.0"]) == {
        "s90-d01.avi": (1, 16),
        "s91-d02": (2, 16),
        "a_1.0_9.0": (3, 16),
    }
    with pytest.raises(OpenVMRError, match=r"1 of 2 videos .*\['a_1.0_9.5'\].*keys look like \['a_1.0_9'"):
        store.check(["s90-d01", "a_1.0_9.5"])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (ROWS.T, r"bad.npy has shape \[16, 20\], expected \[T, 16\]"),
        (np.zeros((20, 3, 8, 8)), r"bad.npy has shape \[20, 3, 8, 8\], expected \[T, 16\]"),
        (ROWS[:0], r"bad.npy has shape \[0, 16\]"),
        (np.full((2, 16), np.nan), "bad.npy holds values that are not finite"),
        (np.array([{}], dtype=object), "bad.npy cannot be read"),
    ],
)
def test_a_wrong_array_is_named(tmp_path, bad, message):
    with pytest.raises(OpenVMRError, match=message):
        FeatureStore(folder_of(tmp_path, bad=bad, a=ROWS, b=ROWS)).check(["bad", "a", "b"])


def test_a_pt_file_with_other_objects_is_refused(tmp_path):
    torch.save(tmp_path, tmp_path / "a.pt")
    with pytest.raises(OpenVMRError, match=r"a\.pt cannot be read"):
        FeatureStore(tmp_path)["a"]


def test_stores_join_along_channels_and_cut_to_the_shortest(tmp_path, caplog):
    store = FeatureStore(
        [folder_of(tmp_path / "x", a=ROWS, b=ROWS), folder_of(tmp_path / "y", a=ROWS[:18, :3], b=ROWS[:9, :3])]
    )
    assert store.check("a") == {"a": (18, 19)} and not caplog.text
    assert np.array_equal(store["a"], np.hstack([ROWS[:18], ROWS[:18, :3]]))
    assert store.check("b") == {"b": (9, 19)} and "cut to the shortest" in caplog.text


def test_text_features(tmp_path):
    np.savez(
        folder_of(tmp_path, **{"8": ROWS[:3, :12]}) / "qid7.npz", last_hidden_state=ROWS[:5, :12], pooler_output=ROWS[0]
    )
    store = TextStore(tmp_path)
    assert (store[7].shape, store["8"].shape, store.check([7, 8])) == ((5, 12), (3, 12), 12)
    with pytest.raises(OpenVMRError, match=r"qid7.npz has shape \[5, 12\], expected \[T, 16\]"):
        store.check([7], 16)


def test_writers_share_a_folder_and_refuse_another_encoders(tmp_path):
    first, second = (StoreWriter(tmp_path, stride=2.0, encoder="e") for _ in range(2))
    first.add("day1/door.mp4", ROWS, 39.5)
    second.add("day2/door.mp4", ROWS[:2], 4)
    second.add("day2/yard.MOV", ROWS[:3], 6)
    store = FeatureStore(tmp_path)
    assert (store.info.stride, store.info.encoder) == (2.0, "e")
    assert (store.duration("day1\\door"), store.duration("yard"), len(store["yard.MOV"])) == (39.5, 6, 3)
    with pytest.raises(OpenVMRError, match="could mean"):
        store["door.mp4"]
    with pytest.raises(OpenVMRError, match="Choose another folder"):
        StoreWriter(tmp_path, stride=1.0, encoder="e")


@pytest.mark.parametrize(
    "about", [{"stride": -1}, {"strde": 2}, {"stride": 2, "version": 9}, {"stride": None, "window": 4}]
)
def test_a_wrong_store_json_is_refused(tmp_path, about):
    (folder_of(tmp_path, a=ROWS) / "store.json").write_text(json.dumps(about))
    with pytest.raises(OpenVMRError, match=r"stride|version"):
        FeatureStore(tmp_path)


def test_adding_leaves_store_json_alone_until_the_end(tmp_path):
    def share(rank):
        writer = StoreWriter(tmp_path, stride=2.0)
        for number in range(rank, 30, 3):
            writer.add(f"v{number}", ROWS, number + 1)
        writer.finish()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(share, range(3)))
    written = (tmp_path / "store.json").read_text()
    assert json.loads(written)["durations"] == {f"v{number}": number + 1 for number in range(30)}
    assert not (tmp_path / "store.journal").exists()
    writer = StoreWriter(tmp_path, stride=2.0)
    writer.add("v0", ROWS, 7)
    assert (tmp_path / "store.json").read_text() == written and FeatureStore(tmp_path).duration("v0") == 7


@pytest.mark.parametrize("step", range(3))
def test_a_writer_that_dies_never_pairs_rows_with_another_duration(tmp_path, monkeypatch, step):
    writer = StoreWriter(tmp_path, stride=2.0)
    writer.add("other", ROWS, 40)
    writer.add("a", ROWS, 40)
    steps = iter(range(3))

    def sync(_):
        if next(steps) == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", sync)
        writer.add("a", ROWS[:3], 6)
        writer.finish()
    with (tmp_path / "store.journal").open("a") as journal:
        journal.write('\n{"other": 1')
    (tmp_path / ".partial-0.npy").touch()
    store = FeatureStore(tmp_path)
    assert "other" in store.keys and all(store.duration(key) == 2 * len(store[key]) for key in store.keys)
    writer.add("a", ROWS[:3], 6)
    writer.finish()
    assert FeatureStore(tmp_path).info.durations == {"other": 40, "a": 6} and not any(tmp_path.glob(".partial-*"))


def test_a_file_name_that_is_not_utf8_keeps_its_duration(tmp_path):
    writer, vid = StoreWriter(tmp_path, stride=2.0), "caf\udce9.mp4"
    try:
        (tmp_path / vid).touch()
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    writer.add(vid, ROWS, 40)
    writer.finish()
    assert FeatureStore(tmp_path).duration(vid) == 40
