"""NMS over the windows that S-CNN scored on THUMOS14's test videos: sliding windows, so many sit on a threshold."""

import functools

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from openvmr_ext import reference, temporal_nms


@functools.cache
def videos(shared, dtype):
    """Padded batches of (spans, scores, labels, valid). Background is one more class, so every window counts."""
    with np.load(shared / "data" / "predictions" / "scnn" / "windows_c3d.npz") as file:
        video, scores, labels = (torch.from_numpy(file[name]) for name in ("video", "score", "label"))
        spans = torch.from_numpy(np.stack([file["start"], file["end"]], 1))
    columns = spans.to(dtype), scores.to(dtype), labels.long(), torch.ones(len(video), dtype=torch.bool)
    members = sorted(((video == number).nonzero()[:, 0] for number in video.unique()), key=len)
    groups = [members[first : first + 8] for first in range(0, len(members), 8)]
    return [[pad_sequence([column[rows] for rows in group], True) for column in columns] for group in groups]


@functools.cache
def kept_by_the_twin(shared, dtype, threshold):
    batches = videos(shared, dtype)
    return [reference.nms(spans, scores, scores.shape[1], threshold, *rest)[0] for spans, scores, *rest in batches]


@pytest.mark.parametrize(("dtype", "threshold"), [(torch.float64, 0.4), (torch.float32, 0.5)])
def test_the_kernels_keep_what_the_twin_keeps(shared, backend, device, dtype, threshold):
    if backend in ("reference", "emulated_cuda"):
        pytest.skip("the twin is the oracle, and the emulator takes a minute")
    batches = videos(shared, dtype)
    assert sum(valid.sum() for *_, valid in batches) == 79_475
    for batch, expected in zip(batches, kept_by_the_twin(shared, dtype, threshold), strict=True):
        spans, scores, labels, valid = (column.to(device) for column in batch)
        picks = temporal_nms(spans, scores, threshold, scores.shape[1], labels=labels, valid=valid)
        assert torch.equal(picks.cpu(), expected)
        assert 0 < (picks >= 0).sum() < valid.sum()
