"""The scorer that needs no training: a paired encoder and the untrained matcher."""

from collections.abc import Sequence

from openvmr.common.defaults import DEFAULT_ENCODER, DEFAULT_STRIDE
from openvmr.encoders.paired import load_encoder
from openvmr.scoring import Footage, Ranking, Searcher, Window
from openvmr.untrained import load_matcher


class UntrainedScorer:
    def __init__(self, encoder: str = DEFAULT_ENCODER, stride: float = DEFAULT_STRIDE) -> None:
        self._encoder = load_encoder(encoder)
        self.encoder, self.stride = self._encoder.name, stride
        self._matcher = load_matcher(self.encoder)

    def prepare(self, videos: Sequence[Footage]) -> Searcher:
        reel = self._matcher.prepare([video.rows for video in videos])
        edges = [video.edges for video in videos]

        def search(sentence: str, top_k: int) -> Ranking:
            match = self._matcher.match(reel, self._encoder.embed_sentences([sentence])[0], top_k)
            scores = match.logits.clamp(0, 1) if match.presence is None else match.logits.double().sigmoid()
            windows = [
                Window(video, float(edges[video][first]), float(edges[video][end]), score)
                for video, (first, end), score in zip(
                    match.video.tolist(), match.spans.tolist(), scores.tolist(), strict=True
                )
            ]
            return Ranking(windows, match.row_scores, None if match.presence is None else windows[0].score)

        return search
