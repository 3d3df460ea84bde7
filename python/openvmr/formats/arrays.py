"""Arrays by id, read one at a time from a folder of .npy, .npz or .pt files or from one HDF5 file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from openvmr.errors import OpenVMRError

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")
VIDEO_SUFFIXES = frozenset(
    ".264 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mkv .mov "  # noqa: SIM905
    ".mp4 .mpeg .mpg .mts .mxf .ogv .qt .ts .vob .webm .wmv .y4m".split()
)


def without_video_suffix(vid: str) -> str:
    suffix = PurePosixPath(vid).suffix
    return vid.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else vid


def _plain(vid: str) -> str:
    return unicodedata.normalize("NFC", vid).replace("\\", "/").removeprefix("./")


class Ids:
    """Finds an id exactly, then with a video extension removed or added, then by file name without its folders."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact = {_plain(key): key for key in ids}
        self._loose: defaultdict[str, list[str]] = defaultdict(list)
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        for plain, key in self._exact.items():
            self._loose[without_video_suffix(plain)].append(key)
            name = plain.rpartition("/")[2]
            for form in {name, without_video_suffix(name)}:
                self._names[form].append(key)

    def find(self, vid: str) -> str | None:
        plain = _plain(vid)
        forms = (plain, without_video_suffix(plain))
        for form in forms:
            if form in self._exact:
                return self._exact[form]
        matches = self._loose.get(plain) or self._names.get(forms[0]) or self._names.get(forms[1]) or []
        if len(matches) > 1:
            raise OpenVMRError(f"The id {vid!r} could mean {matches[0]!r} or {matches[1]!r}. Write it in full.")
        return matches[0] if matches else None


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
        if self.path.is_dir():
            self._list_folder()
        elif self.path.exists():
            import h5py

            if not h5py.is_hdf5(self.path):
                raise OpenVMRError(
                    f"{path} is not a feature store: give a folder of .npy, .npz or .pt, or an HDF5 file."
                )
            self._hdf5 = h5py.File(self.path, "r")
        else:
            raise OpenVMRError(f"The feature store {path} does not exist.")
        self.keys: list[str] = sorted(self._files if self._hdf5 is None else self._hdf5)
        if not self.keys:
            raise OpenVMRError(f"The feature store {path} holds no arrays (.npy, .npz, .pt or HDF5 datasets).")
        self.ids = Ids(self.keys)

    def _list_folder(self) -> None:
        for folder, subfolders, names in os.walk(self.path):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for file in (Path(folder, name) for name in names if not name.startswith(".")):
                if file.suffix.lower() in ARRAY_SUFFIXES:
                    key = file.relative_to(self.path).with_suffix("").as_posix()
                    if self._files.setdefault(key, file) != file:
                        raise OpenVMRError(f"Both {self._files[key]} and {file} hold the features of {key!r}.")

    def place(self, key: str) -> str:
        return str(self._files[key]) if self._hdf5 is None else f"{self.path}, key {key!r}"

    def read(self, key: str) -> np.ndarray:
        """The array as finite float32, in whatever shape it has."""
        try:
            stored = self._load(key)
        except OpenVMRError:
            raise
        except Exception as error:  # NumPy, zipfile, h5py and torch each have their own errors for a damaged file.
            cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
            raise OpenVMRError(f"{self.place(key)} cannot be read as a plain array of numbers: {cause}") from None
        if stored.dtype.kind not in "fiub":
            raise OpenVMRError(f"{self.place(key)} holds {stored.dtype}, expected real numbers.")
        with np.errstate(over="ignore"):
            array = np.asarray(stored, dtype=np.float32, order="C")
        if not np.isfinite(array).all():
            raise OpenVMRError(f"{self.place(key)} holds values that are not finite.")
        return array

    def _load(self, key: str) -> np.ndarray:
        if self._hdf5 is not None:
            node = self._hdf5[key]
            return np.asarray(node if hasattr(node, "shape") else self._choose(key, list(node), node.__getitem__))
        file = self._files[key]
        if file.suffix.lower() in (".pt", ".pth"):
            import torch

            tensor = torch.load(file, map_location="cpu", weights_only=True)
            if not isinstance(tensor, torch.Tensor):
                raise OpenVMRError(f"{file} holds a {type(tensor).__name__}, expected one tensor.")
            return (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return self._choose(key, loaded.files, loaded.__getitem__)

    def _choose(self, key: str, present: list[str], get: Callable[[str], Any]) -> Any:
        chosen = [name for name in self._names if name in present] or ([] if self._required else present[:2])
        if not chosen or (len(present) > 1 and chosen[0] not in self._names):
            raise OpenVMRError(
                f"{self.place(key)} holds the arrays {present}, and none is {self._names[0]!r}. Name one with --array."
            )
        return get(chosen[0])
