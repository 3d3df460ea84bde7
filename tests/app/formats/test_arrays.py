"""What HDF5, NumPy and torch would let through, and the layouts of HDF5 files."""

import errno
import io
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import torch

from openvmr import FeatureStore, OpenVMRError

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def hdf5_of(path, contents):
    with h5py.File(path, "w") as file:
        file.update(contents)
    return path


@pytest.mark.parametrize(
    ("paths", "keys"),
    [
        (["day1/door.mp4", "day2/door.mp4", "yard"], None),
        (["train/a", "train/b", "val/c"], None),
        (["train/a", "train/b"], None),
        (["day1/door", "day1/yard", "day2/door", "day2/gate"], None),
        (["a/i3d", "b/i3d"], ["a", "b"]),
        (["day1/a/features", "day1/a/times", "day1/b/features"], ["day1/a", "day1/b"]),
    ],
)
def test_groups_are_videos_or_folders(tmp_path, paths, keys):
    store = FeatureStore(hdf5_of(tmp_path / "s.h5", dict.fromkeys(paths, ROWS)))
    assert store.keys == (keys or paths)
    assert set(store.check([*store.keys, *paths]).values()) == {(4, 3)}


def test_links_are_followed_and_broken_ones_named(tmp_path):
    hdf5_of(tmp_path / "part.h5", {"x": ROWS, "y/features": ROWS})
    links = {name: h5py.ExternalLink("part.h5", name) for name in ("x", "y", "gone")}
    store = FeatureStore(hdf5_of(tmp_path / "s.h5", links | {"z": h5py.SoftLink("/x"), "loop": h5py.SoftLink("/loop")}))
    assert all(np.array_equal(store[key], ROWS) for key in "xyz")
    for key in ("gone", "loop"):
        with pytest.raises(OpenVMRError, match=f"key '{key}' cannot be read"):
            store[key]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (4, 3), "dtype": "f4"}, "never written"),
        ({"shape": (2**30, 512), "dtype": "f4", "chunks": (1, 512)}, "over the limit"),
        ({"data": [["a"]], "dtype": h5py.string_dtype()}, "its type is object"),
        ({"data": np.zeros((4, 3), "f4,f4")}, r"its type is \["),
        ({"shape": (4, 3), "dtype": "f4", "external": "raw.bin"}, "not HDF5"),
    ],
)
def test_datasets_that_hold_no_features(tmp_path, options, message):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("a", **options)
    with pytest.raises(OpenVMRError, match=f"key 'a' .*{message}"):
        FeatureStore(tmp_path / "s.h5")["a"]


def test_missing_values_are_never_read_as_zeros(tmp_path):
    hdf5_of(tmp_path / "part.h5", {"x": ROWS})
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("whole", data=ROWS, chunks=(3, 2), compression="gzip")
        file.create_dataset("half", (4, 3), "f4", chunks=(2, 3))[:2] = 1
        for key, name in (("here", "part.h5"), ("moved", "gone.h5")):
            layout = h5py.VirtualLayout((4, 3), "f4")
            layout[:] = h5py.VirtualSource(name, "x", (4, 3))
            file.create_virtual_dataset(key, layout)
    store = FeatureStore(tmp_path / "s.h5")
    assert np.array_equal(store["whole"], ROWS) and np.array_equal(store["here"], ROWS)
    for key, message in (("half", "never written"), ("moved", "gone.h5 is missing")):
        with pytest.raises(OpenVMRError, match=message):
            store[key]


def test_hdf5_opens_without_locks_and_in_another_process_but_not_cut_short(tmp_path, monkeypatch):
    path, real = hdf5_of(tmp_path / "s.h5", {"a": ROWS}), h5py.File

    def on_nfs(*arguments, locking=True):
        if locking:
            raise OSError(errno.ENOLCK, "No locks available")
        return real(*arguments, locking=locking)

    monkeypatch.setattr(h5py, "File", on_nfs)
    assert np.array_equal(pickle.loads(pickle.dumps(FeatureStore(path)))["a"], ROWS)
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:-8])
    with pytest.raises(OpenVMRError, match=r"cut\.h5 cannot be read as HDF5"):
        FeatureStore(tmp_path / "cut.h5")


def test_a_vast_shape_is_refused_from_its_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**30, 512)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("features.npy", header.getvalue())
    torch.save(torch.zeros(1, 1, dtype=torch.half).expand(2**30, 512), tmp_path / "c.pt")
    for key in "abc":
        with pytest.raises(OpenVMRError, match=r"\[1073741824, 512\] is over the limit"):
            FeatureStore(tmp_path)[key]


def test_a_zip_of_something_else_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("notes.txt", "no array at all")
    with pytest.raises(OpenVMRError, match=r"a\.npz cannot be read"):
        FeatureStore(tmp_path)["a"]


def test_linked_folders_are_listed_once_and_an_id_in_another_case_is_explained(tmp_path):
    for name in ("store", "disk"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "disk" / "door.mp4.npy", ROWS)
    (tmp_path / "store" / "day1").symlink_to(tmp_path / "disk")
    (tmp_path / "disk" / "back").symlink_to(tmp_path / "store")
    store = FeatureStore(tmp_path / "store")
    assert store.keys == ["day1/door.mp4"]
    with pytest.raises(OpenVMRError, match="only in case"):
        store["Day1/Door"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_called_so_and_never_misread(tmp_path, save):
    array, file = np.arange(4800.0).reshape(300, 16), tmp_path / "v.npz"
    save(file, features=array)
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (*range(70, 200), 3000)]
    for damaged in (b"", whole[:-9], whole[:3000], bytes(len(whole)), *flipped):
        file.write_bytes(damaged)
        try:
            assert np.array_equal(FeatureStore(tmp_path)["v"], array)
        except OpenVMRError as error:
            assert "v.npz is damaged or cut short" in str(error)
