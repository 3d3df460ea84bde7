"""Files whose "speech" is tones, a stand-in transcriber that knows each tone's words, and a stand-in for meanings."""

import zlib

import av
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.sentences import EncodedSentence
from openvmr.encoders.voice import Voice
from openvmr.said.question import COMMON, split_words
from openvmr.video.sound import RATE

LINES = {
    400: "Welcome to this lecture on the theory of matrices.",
    800: "The eigenvalues of a symmetric matrix are all real.",
    1200: "My neighbour once painted his garden fence blue by mistake.",
}


class Tones:
    name = "tones"

    def __init__(self):
        self.windows, self.fails_after, self.error = 0, None, OpenVMRError("could not download the model")

    def voices(self, blocks):
        sound = np.concatenate(list(blocks))
        loud = np.abs(sound[: len(sound) // 1600 * 1600]).reshape(-1, 1600).mean(1) > 0.1
        for first, end in np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2).tolist():
            yield Voice(first / 10, sound[first * 1600 : end * 1600])

    def transcribe(self, windows):
        if self.fails_after is not None and self.windows >= self.fails_after:
            raise self.error
        self.windows += len(windows)
        pitches = [np.abs(np.fft.rfft(one)).argmax() * RATE / len(one) for one in windows]
        lines = [LINES[round(pitch / 400) * 400] for pitch in pitches]
        return [[(0.0, len(one) / RATE, line)] for one, line in zip(windows, lines, strict=True)]


class BagOfWords:
    def tokens(self, text):
        return [0] * sum(3 if len(word) > 9 else 1 for word in text.split())

    def encode(self, sentences):
        vectors = torch.zeros(len(sentences), 512)
        for vector, sentence in zip(vectors, sentences, strict=True):
            vector[[zlib.crc32(word.encode()) % 512 for word in set(split_words(sentence)) - COMMON]] = 1
        return [EncodedSentence(vector, None) for vector in F.normalize(vectors)]


@pytest.fixture
def tones(colours, monkeypatch):
    transcriber, encoder = Tones(), BagOfWords()
    monkeypatch.setattr("openvmr.indexing.speech.load_transcriber", lambda device: transcriber)
    monkeypatch.setattr("openvmr.indexing.passages.load_sentence_encoder", lambda name, device: encoder)
    return transcriber


@pytest.fixture
def talk(colour_video, tmp_path):
    """`talk("a.mp4", {5: 400})` is red from 2 to 8 s, and sounds 400 Hz for 3 s from 5 s on. An .m4a has no picture."""

    def write(name, lines=None, seconds=30, late=0, cues=()):
        sound = np.zeros(seconds * RATE, np.float32)
        for number, (start, pitch) in enumerate(({2: 400, 10: 800, 20: 1200} if lines is None else lines).items()):
            sound[start * RATE :][: 3 * RATE] = np.sin(np.arange(3 * RATE) * 2 * np.pi * (pitch + number) / RATE) / 2
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        sources = (
            [] if name.endswith(".m4a") else [colour_video("pictures/.mp4", seconds, {"red": [(2, 8)]}, format="mp4")]
        )
        with av.open(path, "w") as container:
            opened = [av.open(source) for source in (*sources, *cues)]
            copies = [container.add_stream_from_template(source.streams[0]) for source in opened]
            stream = container.add_stream("aac", RATE, {"aac_coder": "fast"}, layout="mono")
            packets = []
            for at in range(late * RATE, len(sound) - 1024, 1024):
                frame = av.AudioFrame.from_ndarray(sound[None, at : at + 1024], "fltp", "mono")
                frame.sample_rate, frame.pts = RATE, at
                packets += stream.encode(frame)
            packets += stream.encode()
            for source, copy in zip(opened, copies, strict=True):
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.stream = copy
                    packets.append(packet)
            container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
            for source in opened:
                source.close()
        return path

    return write
