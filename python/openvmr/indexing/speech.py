"""Make the track of what was said: from subtitles beside the file, else from those in it, else from its sound."""

import hashlib
import itertools
import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from openvmr.common.defaults import SENTENCE_ENCODER
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.whisper import Piece, Transcriber, load_transcriber
from openvmr.formats.subtitles import sidecars, spoken, subtitle_text
from openvmr.indexing import cache
from openvmr.indexing.passages import meanings, passages, words_of
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import SPEECH
from openvmr.indexing.transcripts import VERSION, Heard, Speech, read_speech, write_speech
from openvmr.video.files import Unread, stamp
from openvmr.video.reader import UnreadableVideo
from openvmr.video.sound import RATE, Sound, contents, embedded_subtitles, parse_subtitles

SUBTITLES = "subtitles"
_MUTE = ".mute"  # The suffix of an empty file, which says that a video has nothing to read.
_BATCH = 6  # Windows that are decoded together, which halves the time of each.
_NOTHING = Speech((), SUBTITLES)


@dataclass(frozen=True)
class SpeechTrack:
    """Without a `transcriber`, it reads only subtitles. What it cannot read is listed in the track's `unread`."""

    transcriber: Transcriber | None
    device: str = "auto"
    name = SPEECH

    def beside(self, videos: Sequence[Path]) -> Mapping[Path, Hashable]:
        return {video: tuple((file.name, stamp(file)) for file in files) for video, files in sidecars(videos).items()}

    def named(self, video: Path) -> Path:
        """The name changes with the file, and with its sidecars."""
        listener, beside = self.transcriber.name if self.transcriber else SUBTITLES, self.beside([video]).get(video)
        named = cache.entry_path(video, listener, f"{VERSION} {SENTENCE_ENCODER}", 0)
        return named.parent / SPEECH / f"{named.stem}{_digest(repr(beside).encode())}{named.suffix}"

    def entry(self, video: Path) -> Path:
        """A video with no sound and no subtitles is settled here by its header, and never becomes a job."""
        mute = (entry := self.named(video)).with_suffix(_MUTE)
        if not mute.exists():
            if entry.exists() or sidecars([video]):
                return entry
            holds = contents(video)
            if holds.subtitles or not holds.pictures or (holds.sound and self.transcriber):
                return entry
            with suppress(OSError):  # Then the header is read again next time.
                mute.parent.mkdir(exist_ok=True)
                mute.touch(0o600)
        return mute

    def read(self, entry: Path) -> Speech | None:
        speech = _NOTHING if entry.suffix == _MUTE else read_speech(entry)
        return replace(speech, heard={}) if speech and speech.settled else None

    def seconds(self, video: Path) -> float:
        return contents(video).seconds

    def build(self, video: Path, entry: Path, parts: Path, progress: Progress) -> Speech:
        holds, earlier = contents(video), cache.related_entries(entry)
        pieces, unread = _subtitles(video, holds.subtitles)
        speech = Speech(pieces, SUBTITLES, unread, holds.seconds)
        if self.transcriber and holds.sound and not pieces:
            known = {key: text for old in filter(None, map(read_speech, earlier)) for key, text in old.heard.items()}
            speech = _transcribe(video, speech, self.transcriber, known, parts, progress)
        if not holds.pictures:
            speech = replace(speech, duration=max([speech.duration, *(end for _, end, _ in speech.pieces)]))
        speech = self._embed(speech)
        write_speech(entry, speech)
        for old in earlier:
            if old != entry and old.stem.split("-")[1] == entry.stem.split("-")[1]:  # Of this path as it was before.
                old.unlink(missing_ok=True)
        return replace(speech, heard={})

    def _embed(self, speech: Speech) -> Speech:
        if not speech.pieces:
            return speech
        speech = replace(speech, passages=passages(speech.pieces))
        try:
            vectors = meanings([words_of(speech.pieces[first:end]) for first, end in speech.passages], self.device)
        except OpenVMRError as error:
            lost = Unread(f"its speech is searched by wording only: {error}", 0.0, speech.duration or None)
            return replace(speech, unread=[*speech.unread, lost], settled=False)
        return replace(speech, vectors=vectors)


def speech_track(transcribe: bool = True, device: str = "auto") -> SpeechTrack:
    return SpeechTrack(load_transcriber(device) if transcribe else None, device)


def _subtitles(video: Path, embedded: bool) -> tuple[list[Piece], list[Unread]]:
    """One track after another, in every language that there is."""
    pieces, unread = [], []
    for file in sidecars([video]).get(video, ()):
        try:
            pieces += spoken(parse_subtitles(subtitle_text(file)))
        except (OpenVMRError, OSError) as error:
            unread.append(Unread(f"its subtitles in {file.name} could not be read: {error}", 0.0))
    if embedded and not pieces:
        pieces = [piece for cues in embedded_subtitles(video) for piece in spoken(cues)]
    return pieces, unread


def _transcribe(
    video: Path, speech: Speech, transcriber: Transcriber, known: Heard, parts: Path, progress: Progress
) -> Speech:
    """Each stretch's words are saved as a part. A later run finds the voice again, which is quick, and goes on."""
    sound, pieces, reached = Sound(video), [], 0.0
    heard: dict[str, Any] = {}
    try:
        voices = ((_digest(voice.samples.tobytes()), voice) for voice in transcriber.voices(sound))
        while batch := list(itertools.islice(voices, _BATCH)):
            heard |= {key: known[key] if key in known else _read_part(parts / key) for key, _ in batch}
            new = {key: voice.samples for key, voice in batch if heard[key] is None}
            for key, text in zip(new, transcriber.transcribe(list(new.values())) if new else (), strict=True):
                _write_part(parts / key, text)
                heard[key] = text
            for key, (at, _) in batch:
                pieces += [(round(at + start, 2), round(at + end, 2), words) for start, end, words in heard[key]]
            before, reached = reached, batch[-1][1].start + len(batch[-1][1].samples) / RATE
            (progress.advance if new else progress.resume)(reached - before)
    except cache.Unwritable:
        raise
    except OpenVMRError as error:
        cause = error.cause if isinstance(error, UnreadableVideo) else error
        lost = Unread(f"its speech could not be transcribed: {cause}", reached, speech.duration or None)
        speech = replace(speech, unread=[*speech.unread, lost], settled=False)
        heard = {**known, **{key: text for key, text in heard.items() if text is not None}}
    unread, duration = [*speech.unread, *sound.unread], sound.duration or speech.duration
    return replace(speech, pieces=pieces, encoder=transcriber.name, unread=unread, duration=duration, heard=heard)


def _read_part(path: Path) -> Sequence[Piece] | None:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def _write_part(path: Path, text: Sequence[Piece]) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(text))
    except OSError as error:
        raise cache.Unwritable(error) from error


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
