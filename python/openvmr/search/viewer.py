"""Ask the vision-language model about frames of videos, and keep all the work that the next question can use."""

import contextlib
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from torch import Tensor

from openvmr.common.defaults import LOOK_MODEL
from openvmr.common.device import Runtime
from openvmr.common.display import clock
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.hub import WEIGHTS, fetch_model
from openvmr.encoders.smolvlm import SmolVlm
from openvmr.indexing import cache
from openvmr.video.sampling import Samples

REMEMBERED_BYTES = 256 << 20  # Of attention caches: about 45 frames in float32.
REMEMBERED_ANSWERS = 20_000
STORED_FRAMES = 2000  # Their tokens take 123 kB each.


class Frame(NamedTuple):
    """The picture that the index has as this row."""

    video: Path
    stride: float
    row: int


class Viewer:
    """A frame's tokens are kept on disk, and its attention cache and the answers in memory. Threads take turns."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock = runtime, threading.Lock()
        self._seen: LRUCache[Path, Tensor] = LRUCache(REMEMBERED_BYTES, lambda seen: seen.nbytes)
        self._answers: LRUCache[tuple[Path, tuple[str, ...]], Tensor] = LRUCache(REMEMBERED_ANSWERS)

    @cached_property
    def model(self) -> SmolVlm:
        try:
            return SmolVlm(self._folder, self._runtime)
        except SafetensorError as error:
            raise OpenVMRError(f"could not load the model in {self._folder}: {error}") from error

    def ask(self, frames: Sequence[Frame], questions: Sequence[str]) -> Tensor:
        """The (frames, questions) logits of yes against no."""
        with self._lock:
            entries, asked = {frame: self._entry(frame) for frame in frames}, tuple(questions)
            known = {frame: self._answers.get((entry, asked)) for frame, entry in entries.items()}
            if new := [frame for frame, answers in known.items() if answers is None]:
                seen = torch.cat([self._read(frame, entries[frame]) for frame in new])
                for frame, answers in zip(new, self.model.ask(seen, asked).cpu(), strict=True):
                    self._answers[entries[frame], asked] = answers
            return torch.stack([self._answers[entries[frame], asked] for frame in frames])

    def is_english(self, text: str) -> bool:
        with self._lock:
            return self.model.is_english(text)

    @cached_property
    def _folder(self) -> Path:
        return fetch_model(LOOK_MODEL)

    def _entry(self, frame: Frame) -> Path:
        """Named as an index is, so it changes with the file and with the weights."""
        revision = (self._folder / WEIGHTS).resolve().name
        whole = cache.entry_path(frame.video, LOOK_MODEL, revision, frame.stride)
        return whole.parent / "looks" / f"{whole.stem}-{frame.row}{whole.suffix}"

    def _read(self, frame: Frame, entry: Path) -> Tensor:
        if entry not in self._seen:
            self._seen[entry] = self.model.read(self._tokens(frame, entry)[None])
        return self._seen[entry]

    def _tokens(self, frame: Frame, entry: Path) -> Tensor:
        if stored := cache.read_rows(entry):
            return torch.from_numpy(stored.rows)
        samples = Samples(frame.video, frame.stride, self.model.frame_size, frame.row)
        picture = next(iter(samples), None)
        if picture is None or frame.row in samples.lost:
            raise OpenVMRError(f"{frame.video}: its frame at {clock((frame.row + 0.5) * frame.stride)} cannot be read")
        tokens = self.model.see(torch.from_numpy(picture)[None])[0].to("cpu", torch.float16)
        with contextlib.suppress(OSError, cache.Unwritable):  # A full disk only makes the next look slower.
            cache.write_rows(entry, tokens.numpy(), cache.Description("", LOOK_MODEL, frame.stride, frame.stride))
            for old in sorted(entry.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-STORED_FRAMES]:
                old.unlink()
        return tokens
