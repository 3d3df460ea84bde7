"""`index` and `extract`: embed videos before anything is asked of them."""

from pathlib import Path

from openvmr.common.ids import video_ids
from openvmr.common.paths import Paths, as_paths
from openvmr.encoders.paired import load_encoder
from openvmr.formats.stores.features import Occupied, StoreWriter
from openvmr.indexing.cache import sample_hash
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import index_videos, readable
from openvmr.indexing.speech import speech_track
from openvmr.indexing.tracks import TrackMaker
from openvmr.video.files import Skipped, list_videos, my_share


def index(
    path: Paths,
    *,
    transcribe: bool = True,
    encoder: str | None = None,
    stride: float | None = None,
    device: str = "auto",
) -> tuple[list[Path], list[Skipped]]:
    """Index pictures and speech ahead of time; under torchrun, this rank's share of the files.

    Returns those indexed, and what could not be read. Unless it may `transcribe`, speech comes only from subtitles.
    """
    videos, skipped = list_videos(as_paths(path), sound=True)
    makers: list[TrackMaker] = [FrameTrack(load_encoder(encoder, device), stride), speech_track(transcribe, device)]
    done = {}
    for result in index_videos(my_share(videos), makers):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            done[result.video] = result.skipped
    return list(done), skipped + [lost for some in done.values() for lost in some]


def extract(
    path: str | Path, out: str | Path, *, encoder: str | None = None, stride: float | None = None, device: str = "auto"
) -> tuple[list[Path], list[Skipped]]:
    """As `index`, and write the embeddings to the feature store `out`. A video's id is its path within `path`.

    A video whose id the store already uses for another is skipped.
    """
    videos, skipped = list_videos([path])
    frames, ids, written = FrameTrack(load_encoder(encoder, device), stride), video_ids(videos, [Path(path)]), []
    store = StoreWriter(Path(out).expanduser(), stride=frames.stride, encoder=frames.encoder.name)
    for video in readable(my_share(videos), frames, skipped):
        try:
            store.add(ids[video.video], video.frames.rows.numpy(), video.duration, sample_hash(video.video, 16))
        except Occupied as error:
            skipped.append(Skipped(video.video, str(error)))
        else:
            written.append(video.video)
    store.finish()
    return written, skipped
