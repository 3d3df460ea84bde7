"""Each NMS drop-in behind one signature: an (N, 3) tensor of `[start, end, score]` in, the kept spans out as lists."""

import torch

from openvmr_ext.compat import actionformer, mmaction2, mmn, moment_detr, opental, tan2d


def split(rows):
    return rows[:, :2], rows[:, 2]


def one_class(rows):
    return torch.zeros(len(rows), dtype=torch.int64, device=rows.device)


def ranked(rows):
    return rows[rows[:, 2].argsort(descending=True, stable=True)]


def softnms(rows, threshold=0.5, min_score=0.001, method=2, sigma=0.5):
    """The picks and the rows written for them."""
    dets = torch.empty_like(rows)
    picks = actionformer.softnms(*split(rows), dets, threshold, sigma, min_score, method)
    return picks, dets[: len(picks)]


def batched_nms(rows, threshold=0.5, min_score=0.001, max_seg_num=1000, classes=None, **options):
    classes = one_class(rows) if classes is None else torch.as_tensor(classes, device=rows.device)
    return actionformer.batched_nms(*split(rows), classes, threshold, min_score, max_seg_num, **options)


HARD = {
    "moment_detr": lambda rows, threshold: moment_detr.temporal_nms(rows.tolist(), threshold, 1000),
    "tan2d": lambda rows, threshold: tan2d.nms(ranked(rows).cpu().numpy(), threshold),
    "mmn": lambda rows, threshold: mmn.nms(*split(rows), threshold),
    "mmaction2": lambda rows, threshold: mmaction2.temporal_nms(rows.cpu().numpy(), threshold),
    "actionformer": lambda rows, threshold: rows[actionformer.nms(*split(rows), threshold)],
    "actionformer_batched": lambda rows, threshold: batched_nms(rows, threshold, 0, use_soft_nms=False)[0],
}
SOFT = {
    "mmaction2_soft": lambda rows, threshold: mmaction2.soft_nms(rows.cpu().numpy(), 0.4, threshold, 0.9, 1000),
    "actionformer_soft": lambda rows, threshold: softnms(rows, threshold)[1],
    "actionformer_batched_soft": lambda rows, threshold: batched_nms(rows, threshold)[0],
    "opental": lambda rows, threshold: opental.softnms_v2(rows)[0],
}
EVERY_NMS = HARD | SOFT


def kept_spans(name, rows, threshold=0.5):
    kept = EVERY_NMS[name](rows, threshold)
    return [row[:2] for row in (kept if isinstance(kept, list) else kept.tolist())]
