"""Paired encoders: models that embed frames and sentences in one space."""

import itertools
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Protocol, TypeVar

import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.common.device import Runtime, choose_runtime
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.hub import WEIGHTS, fetch_model
from openvmr.encoders.siglip import SiglipText, SiglipVision, is_siglip2
from openvmr.encoders.towers import TextTower, VisionTower
from openvmr.encoders.wording import as_captions

Tower = TypeVar("Tower")

REMEMBERED_CAPTIONS = 20_000
SENTENCES_AT_ONCE = 64
_SETTINGS = ("config.json", "preprocessor_config.json")
_VOCABULARY = "tokenizer.json or tokenizer.model or spiece.model or vocab.json or vocab.txt"


class PairedEncoder(Protocol):
    """What `register_encoder` needs. An encoder may also have a `stride`: the seconds that it wants between frames."""

    @property
    def name(self) -> str:
        """What `load_encoder` knows it by."""

    @property
    def revision(self) -> str:
        """Changes whenever the weights do, so that an index made with other weights is not reused."""

    @property
    def frame_size(self) -> int:
        """The side S of the square that frames are scaled to."""

    def embed_frames(self, frames: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, D) float32 unit rows on the CPU."""

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        """Sentences as people type them to (N, D) float32 unit rows on the CPU."""


class PretrainedEncoder:
    """A CLIP-like model from the Hugging Face hub or a folder. Each tower loads when it is first needed."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self._runtime = name, runtime
        self.remembered: LRUCache[str, Tensor] = LRUCache(REMEMBERED_CAPTIONS)
        self._lock = threading.Lock()

    @cached_property
    def revision(self) -> str:
        """Not the hub's commit, which changes with the model's card too."""
        weights = self._folder / WEIGHTS
        settings = zlib.crc32(b"".join((self._folder / name).read_bytes() for name in _SETTINGS))
        if weights.is_symlink() and not Path(self.name).is_dir():
            return f"{weights.readlink().name}-{settings}"  # The hub's cache names a file by its hash.
        return f"{weights.stat().st_size}-{weights.stat().st_mtime_ns}-{settings}"

    @property
    def frame_size(self) -> int:
        return self._vision.frame_size

    @torch.no_grad()
    def embed_frames(self, frames: Tensor) -> Tensor:
        return F.normalize(self._vision(frames).float()).cpu()

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        captions = [as_captions(sentence) for sentence in sentences]
        rows = self._embed_captions(list(dict.fromkeys(itertools.chain(*captions))))
        return F.normalize(torch.stack([torch.stack([rows[caption] for caption in own]).sum(0) for own in captions]))

    @torch.no_grad()
    def _embed_captions(self, captions: list[str]) -> dict[str, Tensor]:
        with self._lock:
            rows = {caption: self.remembered[caption] for caption in captions if caption in self.remembered}
        new = [caption for caption in captions if caption not in rows]
        for batch in (new[first : first + SENTENCES_AT_ONCE] for first in range(0, len(new), SENTENCES_AT_ONCE)):
            rows.update(zip(batch, F.normalize(self._text(batch).float()).cpu(), strict=True))
        with self._lock:
            self.remembered.update(rows)
        return rows

    @cached_property
    def _folder(self) -> Path:
        vocabulary = "tokenizer.model" if self.name == DEFAULT_ENCODER else _VOCABULARY
        return fetch_model(self.name, (*_SETTINGS, WEIGHTS, "tokenizer_config.json", vocabulary))

    @cached_property
    def _vision(self) -> SiglipVision | VisionTower:
        return self._load(SiglipVision) if is_siglip2(self._folder) else self._load(VisionTower)

    @cached_property
    def _text(self) -> Callable[[Sequence[str]], Tensor]:
        return self._load(SiglipText) if is_siglip2(self._folder) else self._load(TextTower)

    def _load(self, tower: Callable[[Path, Runtime], Tower]) -> Tower:
        try:
            return tower(self._folder, self._runtime)
        except (ValueError, ImportError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise OpenVMRError(f"could not load the model in {self._folder}: {cause}") from error


_registered: dict[str, PairedEncoder] = {}
_pretrained = cache(PretrainedEncoder)


def load_encoder(name: str | None = None, device: str = "auto", *, allow_int8: bool = True) -> PairedEncoder:
    """The encoder with this hub name, folder or registered name, or the default one. Each is loaded once."""
    name = name or DEFAULT_ENCODER
    if name not in _registered and (folder := Path(name).expanduser()).is_dir():
        name = str(folder.resolve())
    if name in _registered:
        return _registered[name]
    return _pretrained(name, choose_runtime(device, allow_int8=allow_int8))


def register_encoder(encoder: PairedEncoder) -> None:
    """Make an encoder of your own available under its name."""
    _registered[encoder.name] = encoder


def embed_many(encoder: PairedEncoder, sentences: Iterable[str]) -> dict[str, Tensor]:
    """The (D,) embedding of each distinct sentence. Any number may be given; a long wait shows its progress."""
    distinct, rows = list(dict.fromkeys(sentences)), list[Tensor]()
    firsts = range(0, len(distinct), SENTENCES_AT_ONCE)
    shown = tqdm(firsts, "Encoding sentences", disable=None, leave=False) if len(firsts) > 1 else firsts
    for first in shown:
        rows += encoder.embed_sentences(distinct[first : first + SENTENCES_AT_ONCE]).unbind()
    return dict(zip(distinct, rows, strict=True))
