"""Arrays by id, read one at a time from a folder of .npy, .npz or .pt files or from one HDF5 file."""

import io
import math
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from openvmr.common.errors import OpenVMRError, first_line, out_of_memory
from openvmr.common.ids import Ids, without_video_suffix

MOST_VALUES = 2**30
ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def _check_declared(shape: Sequence[int], dtype: np.dtype) -> None:
    """Before any memory is taken."""
    if dtype.base.kind not in "fiub":
        raise ValueError(f"its type is {dtype}")
    if math.prod(max(size, 1) for size in (*shape, *dtype.shape)) > MOST_VALUES:
        raise ValueError(f"its shape {list(shape)} is over the limit of {MOST_VALUES:,} values")


def _read_npy(file: IO[bytes]) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check_declared(shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _read_tensor(file: Path) -> np.ndarray:
    import torch

    if file.stat().st_size > 8 * MOST_VALUES:
        raise ValueError(f"it is over the limit of {MOST_VALUES:,} values")
    tensor = torch.load(file, map_location="cpu", weights_only=True)
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"it holds a {type(tensor).__name__}, not one tensor")
    _check_declared(tensor.shape, np.dtype(np.complex64 if tensor.is_complex() else np.float32))
    return tensor.detach().float().numpy()


def _videos_among(leaves: Iterable[str], names: Sequence[str]) -> set[str]:
    """An HDF5 group is a video if it holds one of `names`, or the same arrays as every group. Else it is a folder."""
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for leaf in leaves:
        group, _, name = leaf.rpartition("/")
        groups[group].add(name)
    videos = groups.pop("", set())
    kinds = set(map(frozenset, groups.values()))
    common = kinds.pop() if len(kinds) == 1 else frozenset()
    arrays = {*names, *(name for name in common if name == without_video_suffix(name))}
    for group, own in groups.items():
        if not own.isdisjoint(arrays if len(groups) > 1 or len(own) == 1 else names):
            videos.add(group)
        else:
            videos.update(f"{group}/{name}" for name in own)
    return videos


class ArraySource:
    """One folder or HDF5 file.

    Args:
        names: in a file or group with several arrays, the first of these that is there is read.
        required: whether a file with only one array must also call it by one of `names`.
    """

    def __init__(self, path: str | Path, names: Sequence[str], *, required: bool = False) -> None:
        self.path, self._names, self._required = Path(path), names, required
        self._files: dict[str, Path] = {}
        self._hdf5: Any = None
        leaves: list[str] = []
        if self.path.is_dir():
            self._list_folder()
        elif self.path.exists():
            from openvmr.formats.stores import hdf5

            self._hdf5, leaves = hdf5.open_file(self.path)
        else:
            raise OpenVMRError(f"The feature store {path} does not exist.")
        self.keys: list[str] = sorted(self._files or _videos_among(leaves, names))
        if not self.keys:
            raise OpenVMRError(
                f"The feature store {path} holds no arrays (.npy, .npz, .pt or HDF5 datasets). "
                f"To make one from videos, run `openvmr extract`."
            )
        # However the groups were listed, an id that names one of them, or a dataset in full, is found.
        self.ids = Ids([*self.keys, *leaves, *(leaf.rpartition("/")[0] for leaf in leaves if "/" in leaf)])

    def __reduce__(self) -> tuple[Any, ...]:
        """An HDF5 handle cannot go to another process, such as a DataLoader's worker. That opens its own."""
        return partial(ArraySource, required=self._required), (self.path, self._names)

    def _list_folder(self) -> None:
        seen = set()
        for folder, subfolders, names in os.walk(self.path, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for file in (Path(folder, name) for name in names if not name.startswith(".")):
                if file.suffix.lower() in ARRAY_SUFFIXES:
                    key = file.relative_to(self.path).with_suffix("").as_posix()
                    if self._files.setdefault(key, file) != file:
                        raise OpenVMRError(f"Both {self._files[key]} and {file} hold the features of {key!r}.")

    def place(self, key: str) -> str:
        return str(self._files[key]) if self._hdf5 is None else f"{self.path}, key {key!r}"

    def read(self, key: str, rows: slice | None = None) -> np.ndarray:
        """The array as finite float32, in whatever shape it has, or some `rows` of one that has been checked."""
        try:
            stored = self._load(key) if rows is None else self._load_rows(key, rows)
        except OpenVMRError:
            raise
        except Exception as error:  # NumPy, zipfile, h5py and torch each have their own errors for a damaged file.
            if out_of_memory(error):
                raise
            cause = first_line(error).partition(". ")[0]
            raise OpenVMRError(f"{self.place(key)} cannot be read as a plain array of numbers: {cause}") from None
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(stored, dtype=np.float32, order="C")
        if not np.isfinite(array).all():
            raise OpenVMRError(f"{self.place(key)} holds values that are not finite.")
        return array

    def _dataset(self, key: str) -> Any:
        node = self._hdf5[key]
        return node if hasattr(node, "shape") else node[self._choose(key, list(node))]

    def _load_rows(self, key: str, rows: slice) -> np.ndarray:
        """Only HDF5 and .npy can be read in part. The copy lets the rest go."""
        if self._hdf5 is not None:
            return self._dataset(key)[rows]
        with self._files[key].open("rb") as file:
            plain = file.peek().startswith(npy.MAGIC_PREFIX)
        return np.array((npy.open_memmap(self._files[key], "r") if plain else self._load(key))[rows])

    def _load(self, key: str) -> np.ndarray:
        if self._hdf5 is not None:
            from openvmr.formats.stores import hdf5

            dataset = self._dataset(key)
            _check_declared(dataset.shape, dataset.dtype)
            hdf5.check_written(dataset)
            return dataset[...]
        if self._files[key].suffix.lower() in (".pt", ".pth"):
            return _read_tensor(self._files[key])
        with self._files[key].open("rb") as file:
            start = file.peek()
            zipped = start.startswith(b"PK") or (file.name.endswith(".npz") and not start.startswith(npy.MAGIC_PREFIX))
            return self._read_npz(key, file) if zipped else _read_npy(file)

    def _read_npz(self, key: str, file: IO[bytes]) -> np.ndarray:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {name.removesuffix(".npy"): name for name in archive.namelist()}
                chosen = members[self._choose(key, list(members))]
                if archive.getinfo(chosen).file_size > 8 * MOST_VALUES + 2**16:
                    raise ValueError(f"it is over the limit of {MOST_VALUES:,} values")
                whole = archive.read(chosen)  # Only a member that is read to its end has its checksum compared.
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError):
            raise OpenVMRError(f"{self.place(key)} is damaged or cut short. Copy or extract it again.") from None
        return _read_npy(io.BytesIO(whole))

    def _choose(self, key: str, present: list[str]) -> str:
        chosen = [name for name in self._names if name in present] or ([] if self._required else present[:2])
        if not chosen or (len(present) > 1 and chosen[0] not in self._names):
            raise OpenVMRError(
                f"{self.place(key)} holds the arrays {present[:10]}, and none is {self._names[0]!r}. "
                f"Name one with `array`."
            )
        return chosen[0]
