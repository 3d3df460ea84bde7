"""Speech to text with a Whisper model. CTranslate2 decodes the words, on the CPU.

The model's encoder runs on the same layers as the other encoders here, which on a CPU are up to three times as fast.
"""

import hashlib
import logging
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.cache import private_folder
from openvmr.common.defaults import SPEECH_MODEL
from openvmr.common.device import Runtime, choose_runtime
from openvmr.common.errors import OpenVMRError, first_line
from openvmr.encoders.hub import WEIGHTS, fetch_model
from openvmr.encoders.layers import Weights
from openvmr.encoders.transformer import Layout, Transformer
from openvmr.encoders.voice import WINDOW, Voice, find_voices
from openvmr.formats.text import read_json
from openvmr.video.sound import RATE

logger = logging.getLogger(__name__)

BEAMS = 2
_LAYOUT = Layout("layers.{}.", widen="fc1", narrow="fc2", norms=("self_attn_layer_norm", "final_layer_norm"))
_TICK = 0.02  # Seconds from one of the encoder's states to the next.
_TOKEN, _PAUSE = 0.6, 2.0  # Seconds: the most that a token takes, and the least with a pause that ends a piece.
_ENDED = re.compile(
    r"""(?<!\bMr)(?<!\bMrs)(?<!\b[DS][rt])[.?!\u3002\uff1f\uff01]["']?$|^.{60,}[,;:\uff0c]$|^.{160,}\w$"""
)
# Whisper's authors' signs of a window with no speech, and of a decoder that repeats itself.
_NO_SPEECH, _UNSURE, _REPETITIVE = 0.6, -1.0, 2.4

Piece = tuple[float, float, str]


class Transcriber(Protocol):
    name: str

    def voices(self, blocks: Iterable[np.ndarray]) -> Iterator[Voice]:
        """The stretches worth transcribing, from consecutive blocks of a file's sound."""

    def transcribe(self, windows: Sequence[np.ndarray]) -> list[list[Piece]]:
        """Each one's words, timed from its first sample. Raises OpenVMRError if the model cannot be had."""


class Whisper:
    """The model is fetched and loaded at the first voice."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self._runtime = name, runtime

    def voices(self, blocks: Iterable[np.ndarray]) -> Iterator[Voice]:
        return find_voices(blocks)

    def transcribe(self, windows: Sequence[np.ndarray]) -> list[list[Piece]]:
        if isinstance(self._parts, str):
            raise OpenVMRError(self._parts)
        encode, decode = self._parts
        return decode(torch.cat([encode(samples) for samples in windows]), [len(one) / RATE for one in windows])

    @cached_property
    def _parts(self) -> "tuple[_Encoder, _Decoder] | str":
        """Or why there are none. A download that failed is not tried again, or every file would wait for it."""
        try:
            folder = fetch_model(self.name)
            if (config := read_json(folder / "config.json")).get("model_type") != "whisper":
                return f"{self.name} is not a Whisper model"
            return _Encoder(folder, config, self._runtime), _Decoder(folder)
        except (OpenVMRError, OSError, RuntimeError, SafetensorError) as error:
            return first_line(error)


class _Encoder:
    def __init__(self, folder: Path, config: dict[str, Any], runtime: Runtime) -> None:
        from faster_whisper.feature_extractor import FeatureExtractor

        weights, self._spectrum = Weights(folder, runtime, "model.encoder."), FeatureExtractor(config["num_mel_bins"])
        self._convolutions = [(weights[f"conv{n}.weight"], weights[f"conv{n}.bias"], n) for n in (1, 2)]
        self._places, self._norm = weights["embed_positions.weight"], weights.layer_norm("layer_norm", 1e-5)
        self._blocks = Transformer(weights, _LAYOUT, config["encoder_layers"], config["encoder_attention_heads"], 1e-5)

    @torch.no_grad()
    def __call__(self, samples: np.ndarray) -> Tensor:
        """(1, 1500, D) float32 states, on the CPU."""
        x = torch.from_numpy(self._spectrum(np.pad(samples, (0, WINDOW - len(samples))), padding=0)).to(self._places)
        for weight, bias, stride in self._convolutions:
            x = F.gelu(F.conv1d(x, weight, bias, stride, padding=1))
        return self._norm(self._blocks((self._places + x.T)[None])).float().cpu()


class _Decoder:
    def __init__(self, folder: Path) -> None:
        from ctranslate2.models import Whisper as Runner
        from tokenizers import Tokenizer

        self._model = Runner(str(_converted(folder)), compute_type="int8", intra_threads=torch.get_num_threads())
        self._tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._end = self._tokenizer.token_to_id("<|endoftext|>")

    def __call__(self, states: Tensor, seconds: Sequence[float]) -> list[list[Piece]]:
        """Asked for timestamps, Whisper leaves out a window's last words. So the times come from its attention."""
        prompts, written = self._prompts(states), []
        for state, prompt, length, result in zip(
            states.split(1), prompts, seconds, self._generate(states, prompts), strict=True
        ):
            text = self._tokenizer.decode(result.sequences_ids[0]).encode()
            if len(text) > _REPETITIVE * len(zlib.compress(text)):
                (result,) = self._generate(state, [prompt], no_repeat_ngram_size=5, repetition_penalty=1.2)
            tokens = [token for token in result.sequences_ids[0] if token < self._end]
            silent = not tokens or (result.no_speech_prob > _NO_SPEECH and result.scores[0] < _UNSURE)
            written.append([] if silent else list(self._pieces(tokens, self._times(state, prompt, tokens, length))))
        return written

    def _prompts(self, states: Tensor) -> list[list[int]]:
        """Each window is written down in the language that it seems to be in."""
        tasks: list[list[str]] = [[]] * len(states)
        if self._model.is_multilingual:
            tasks = [[likely[0][0], "<|transcribe|>"] for likely in self._model.detect_language(_view(states))]
        return [list(map(self._tokenizer.token_to_id, ["<|startoftranscript|>", *task])) for task in tasks]

    def _generate(self, states: Tensor, prompts: list[list[int]], **how: Any) -> list[Any]:
        untimed = [[*prompt, self._tokenizer.token_to_id("<|notimestamps|>")] for prompt in prompts]
        how |= {"beam_size": BEAMS, "return_scores": True, "return_no_speech_prob": True}
        return self._model.generate(_view(states), untimed, **how)

    def _times(self, state: Tensor, prompt: list[int], tokens: list[int], seconds: float) -> list[float]:
        """When each token starts, and then when the last ends."""
        (result,) = self._model.align(_view(state), prompt, [tokens], max(16, 2 * round(seconds / _TICK)))
        indices, ticks = np.array([*result.alignments, (len(tokens), seconds / _TICK)]).T
        return (ticks[indices.searchsorted(np.arange(len(tokens) + 1))] * _TICK).tolist()

    def _pieces(self, tokens: list[int], times: list[float]) -> Iterator[Piece]:
        """Sentences, and the clauses of long ones."""
        first = 0
        for end in range(1, len(tokens) + 1):
            text, rest = (
                self._tokenizer.decode(tokens[first:end]).strip(),
                self._tokenizer.decode(tokens[end : end + 1]),
            )
            apart = rest.startswith(" ") or not text[-1:].isascii()
            if end == len(tokens) or (apart and (_ENDED.search(text) or times[end] - times[end - 1] > _PAUSE)):
                start = max(times[first], times[first + 1] - _TOKEN)
                if any(map(str.isalnum, text)):
                    yield start, max(min(times[end], times[end - 1] + _TOKEN), start + _TICK), text
                first = end


def _view(states: Tensor) -> Any:
    from ctranslate2 import StorageView

    return StorageView.from_array(states.numpy())


def _converted(source: Path) -> Path:
    """CTranslate2 reads a format of its own, so each set of weights is converted once."""
    weights = (source / WEIGHTS).resolve()
    key = hashlib.sha256(os.fsencode(f"{weights} {weights.stat().st_mtime_ns}")).hexdigest()[:16]
    folder = private_folder("int8-weights") / f"whisper-{key}"
    if not folder.exists():
        from ctranslate2.converters import TransformersConverter
        from transformers import logging as its_logging

        its_logging.disable_progress_bar()
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.exists():
                logger.info("Preparing the speech model (first use only)")
                TransformersConverter(str(source)).convert(f"{scratch}/new", quantization="int8")
                Path(scratch, "new").rename(folder)
    return folder


def load_transcriber(device: str = "auto") -> Transcriber:
    return _loaded(os.environ.get("OPENVMR_WHISPER") or SPEECH_MODEL, choose_runtime(device))


_loaded = cache(Whisper)
