"""The untrained matcher on tensors, and the fitting of its calibration."""

import json
import random

import pytest
import torch
from torch.nn import functional as F

import openvmr
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import StoreWriter
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query
from openvmr.untrained.calibration import SHIPPED, Calibration
from openvmr.untrained.matcher import Matcher, load_matcher
from openvmr.untrained.reel import variety
from openvmr.untrained.scorer import UntrainedScorer
from tests.app.conftest import COLOUR_CALIBRATION


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_windows_lie_in_their_videos_apart_and_in_order(seed, calibrated):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    lengths = [rng.choice([1, 2, 7, 40, 700]) for _ in range(rng.randint(1, 5))]
    videos = [torch.randn(length, 768, generator=generator).cumsum(0) for length in lengths]
    matcher = Matcher(
        F.normalize(torch.randn(64, 768, generator=generator)), Calibration.load(SHIPPED) if calibrated else None
    )
    query, top_k = F.normalize(torch.randn(768, generator=generator), dim=0), rng.choice([1, 5, 50])
    match = matcher.match(matcher.prepare(videos, [2.0] * len(videos)), query, top_k)
    assert 1 <= len(match.spans) <= top_k
    assert match.logits.isfinite().all()
    assert (match.logits.diff() <= 0).all()
    assert match.row_scores.shape == (sum(lengths),)
    covered = [torch.zeros(length) for length in lengths]
    for video, (first, end) in zip(match.video.tolist(), match.spans.tolist(), strict=True):
        assert 0 <= first < end <= lengths[video]
        covered[video][first:end] += 1
    assert torch.cat(covered).max() == 1


def test_a_fixed_camera_is_few_scenes_however_long_it_runs():
    scenes = F.normalize(torch.randn(100, 256, generator=torch.Generator().manual_seed(0)))
    assert variety(scenes[:2].repeat_interleave(10_000, 0), 0.5) == pytest.approx(2, rel=0.1)
    assert variety(scenes.repeat_interleave(5, 0), 0.5) == pytest.approx(100, rel=0.1)


def test_footage_that_repeats_is_not_mistaken_for_one_scene():
    scenes = F.normalize(torch.randn(8, 256, generator=torch.Generator().manual_seed(0)))
    assert variety(scenes.repeat(8192, 1), 0.5) == pytest.approx(8, rel=0.1)


def test_rows_of_another_width_are_refused():
    matcher = Matcher(torch.eye(8))
    with pytest.raises(OpenVMRError, match="16 channels, but the encoder gives 8"):
        matcher.prepare([torch.ones(3, 16)], [2.0])


def test_a_damaged_calibration_is_named(tmp_path):
    (tmp_path / "cut").write_bytes(SHIPPED.read_bytes()[:1000])
    with pytest.raises(OpenVMRError, match="cut is damaged"):
        Calibration.load(tmp_path / "cut")


def test_a_calibration_of_version_1_weighs_a_window_as_it_did(tmp_path):
    matcher = Matcher(torch.eye(7)[6:].repeat(2, 1), Calibration.load(COLOUR_CALIBRATION))
    rows = F.normalize(torch.eye(7)[[0, 0, 1, 1, 1, 0, 0]] + 0.75 * torch.eye(7)[2])
    match = matcher.match(matcher.prepare([rows], [2.0]), torch.eye(7)[1], 1)
    assert match.spans.tolist() == [[2, 5]] and float(match.presence) == pytest.approx(10 * 0.8 - 5, abs=0.01)
    matcher.calibration.save(tmp_path / "again", "colours")
    torch.testing.assert_close(Calibration.load(tmp_path / "again").state_dict(), matcher.calibration.state_dict())


def test_asking_for_more_windows_does_not_change_the_decision():
    generator = torch.Generator().manual_seed(0)
    matcher = Matcher(F.normalize(torch.randn(64, 768, generator=generator)), Calibration.load(SHIPPED))
    prepared = matcher.prepare([torch.randn(300, 768, generator=generator)], [2.0])
    for query in F.normalize(torch.randn(10, 768, generator=generator)):
        few, many = (matcher.match(prepared, query, top) for top in (1, 40))
        assert few.spans[0].tolist() == many.spans[0].tolist() and float(few.presence) == pytest.approx(
            float(many.presence), abs=1e-3
        )


class Topics:
    """Frames and sentences of a topic share a direction. A sentence's last word is its topic's number."""

    name, revision = "topics", "1"

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        self.topics = torch.randn(60, 128, generator=self.generator)

    def around(self, topic, count):
        return F.normalize(self.topics[topic] + 0.5 * torch.randn(count, 128, generator=self.generator))

    def embed_sentences(self, sentences):
        return torch.cat([self.embed(sentence) for sentence in sentences])

    def embed(self, sentence):
        if sentence.startswith("topic"):
            return self.around(int(sentence.split()[-1]), 1)
        return F.normalize(torch.randn(1, 128, generator=self.generator))


def annotate(folder, encoder, topics):
    store, rows = StoreWriter(folder / "store", stride=2.0, encoder=encoder.name), []
    for topic in range(0, topics, 2):
        store.add(f"v{topic}", torch.cat([encoder.around(topic, 5), encoder.around(topic + 1, 6)]).numpy(), 22)
        for number, window in ((topic, [0, 10]), (topic + 1, [10, 22])):
            rows.append({"vid": f"v{topic}", "query": f"topic {number}", "relevant_windows": [window]})
    (folder / "rows.jsonl").write_text("".join(json.dumps({"qid": i} | row) + "\n" for i, row in enumerate(rows)))
    return "--annotations", folder / "rows.jsonl", "--features", folder / "store"


def test_calibrating_gives_another_encoder_a_probability(tmp_path, command):
    openvmr.register_encoder(encoder := Topics())
    assert load_matcher(encoder).calibration is None
    assert command("calibrate", *annotate(tmp_path, encoder, 40))[0] == 0

    matcher = load_matcher(encoder)
    reel = matcher.prepare([torch.cat([encoder.around(topic, 4) for topic in range(40, 50)])], [2.0])
    for topic in range(40, 60):
        match = matcher.match(reel, encoder.around(topic, 1)[0], 1)
        assert (match.presence > 0) == (topic < 50)
        assert topic >= 50 or match.spans.tolist() == [[4 * (topic - 40), 4 * (topic - 39)]]


def test_calibrating_on_too_little_is_refused(tmp_path, command):
    openvmr.register_encoder(encoder := Topics())
    status, _, errors = command("calibrate", *annotate(tmp_path, encoder, 6))
    assert status == 2
    assert "at least 20 different annotated moments, not 6" in errors


def test_foreseen_sentences_are_embedded_together_and_once(colours, monkeypatch):
    scorer, queries, calls = UntrainedScorer(colours), [Query("red"), Query("blue"), Query("red")], []
    footage = [Footage.of_rows(colours.embed_sentences(["red", "red", "blue", "blue"]), Timeline(4, 8.0, 2.0))]
    alone = [scorer.prepare(footage).rank([query], 1)[0].windows for query in queries]
    embed = colours.embed_sentences
    monkeypatch.setattr(colours, "embed_sentences", lambda sentences: calls.append(sentences) or embed(sentences))
    scorer.foresee(queries)
    assert [ranking.windows for ranking in scorer.prepare(footage).rank(queries, 1)] == alone
    assert calls == [["red", "blue"]]
