"""The default network's parts, and what it inherits from the networks that it replaced."""

import json

import numpy as np
import pytest
import torch

import openvmr
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.networks.recall.head import best_windows, candidates, score_windows
from openvmr.grounding.networks.recall.memory import Memory
from openvmr.grounding.networks.recall.scenes import scenes_to_learn_from
from openvmr.grounding.queries import Example

QUICK = {"epochs": 1, "least_steps": 1, "ika": False}


@pytest.mark.parametrize(("rows", "window"), [(1, [0, 1]), (30, [4, 9]), (5000, [1234, 4321])])
def test_a_clear_window_is_found_exactly_among_a_bounded_number(rows, window):
    terms = torch.zeros(1, rows + 1, 4)
    terms[0, window[0], 0] = terms[0, window[1], 1] = 20
    spans, valid = candidates(terms, torch.tensor([rows]))
    found, chances = best_windows(spans.float(), score_windows(terms, spans, valid), 0.1, 2)
    assert found[0, 0].tolist() == window and spans.shape[1] <= 128 * 129 / 2
    assert chances[0, 0].exp() > 0.99 and chances[0, 1].exp() < 0.01


def test_a_fold_does_not_know_its_own_labels_and_a_second_fit_keeps_the_first():
    memory, sentences, centre = Memory(2, 3), torch.eye(3), torch.zeros(3)
    template = torch.ones(20, memory.weights.shape[1])
    folds = memory.fit(sentences[:1], centre, [(0, sentences[:1].expand(20, -1), template)])
    assert memory(sentences)[:, 0, 0].tolist() == pytest.approx([0.5, 0, 0], abs=1e-4)
    assert [float(memory(sentences, fold)[0, 0, 0]) for fold in folds[:2]] == pytest.approx([0, 0.5], abs=1e-4)
    memory.count.fill_(20)
    memory.fit(sentences[1:2], centre, [(0, sentences[1:2].expand(20, -1), -template)])
    assert memory(sentences)[:, 0, 0].tolist() == pytest.approx([0.5, -0.5, 0], abs=1e-4)


def test_a_long_videos_label_is_contrasted_with_the_best_match_elsewhere():
    match = torch.zeros(3600)
    match[[1002, 3000]] = torch.tensor([2.0, 1.0])
    own, other = scenes_to_learn_from(Example("a", 3600, None, torch.tensor([[1000.0, 1005]])), 64, match)
    assert own[0] <= 1000 < 1005 <= own[1] == own[0] + 64 and other[0] < 3000 < other[1] == other[0] + 64


def test_saliency_labels_shape_the_rows_scores(make_planted, tmp_path):
    """Raters mark the first or else the last clip of each moment, and leave the rest at zero."""
    data, leads = make_planted(tmp_path, videos=(40, 1, 1)), []
    rows = [json.loads(line) for line in data.train.read_text().splitlines()]
    ends = [(start // 2, end // 2 - 1) for row in rows for start, end in row["relevant_windows"]]
    for side in (0, 1):
        marks = [{"relevant_clip_ids": [clips[side]], "saliency_scores": [[4]]} for clips in ends]
        data.train.write_text(json.dumps([row | mark for row, mark in zip(rows, marks, strict=True)]))
        model, text = tmp_path / str(side), {"text_features": data.text}
        openvmr.train(
            data.train,
            data.features,
            model,
            settings={"ika": False, "epochs": 4, "batch_size": 32, "learning_rate": 0.02},
            **text,
        )
        found = openvmr.predict(data.train, data.features, model=model, **text)
        leads.append(np.mean([one.saliency[a] > one.saliency[b] for one, (a, b) in zip(found, ends, strict=True)]))
    assert leads[0] > 0.8 and leads[1] < 0.2


def test_a_run_of_the_former_default_is_resumed_and_fine_tuned_as_such(small, tmp_path):
    def train(out, **options):
        openvmr.train(small.train, small.features, tmp_path / out, text_features=small.text, **options)
        return TrainedModel.load(tmp_path / out).name

    assert train("old", recipe="default-0.1", settings=QUICK) == "default"
    assert train("old", resume=True, settings=QUICK | {"epochs": 2}) == "default"
    assert train("tuned", init=tmp_path / "old", settings=QUICK) == "default"
    assert train("new", resume=True, settings=QUICK) == "recall"
