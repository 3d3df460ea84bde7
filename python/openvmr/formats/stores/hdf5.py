"""Opening and listing an HDF5 file, and finding the datasets whose values HDF5 would make up."""

import errno
import math
from pathlib import Path

import h5py

from openvmr.common.errors import OpenVMRError

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, 524)  # What NFS, Lustre and their like answer.


def open_file(path: Path) -> tuple[h5py.File, list[str]]:
    """The file, and the path of every dataset, link and empty group in it."""
    if not h5py.is_hdf5(path):
        raise OpenVMRError(f"{path} is not a feature store: give a folder of .npy, .npz or .pt, or an HDF5 file.")
    links: list[bytes] = []
    try:
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            file = h5py.File(path, "r", locking=False)
        file.id.links.visit(links.append)
        names = [link.decode() for link in links]
    except BlockingIOError:
        raise OpenVMRError(f"Another program has {path} open for writing. Close it there.") from None
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise OpenVMRError(f"{path} cannot be read as HDF5: {error}") from None
    groups = {name.rpartition("/")[0] for name in names}
    return file, [name for name in names if name not in groups]


def check_written(dataset: h5py.Dataset) -> None:
    """HDF5 reads zeros, without a word, for what a killed program never wrote or a moved file no longer holds."""
    if dataset.external:
        raise ValueError("its values are kept in a file that is not HDF5")
    if dataset.is_virtual:
        own = Path(dataset.file.filename)
        for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            if not any(file.is_file() for file in (Path(name), own.parent / name, own.with_name(Path(name).name))):
                raise ValueError(f"its source {name} is missing")
        return
    if dataset.chunks:
        chunks = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() >= chunks
    else:
        written = not dataset.size or dataset.id.get_storage_size()
    if not written:
        raise ValueError("some or all of it was never written")
