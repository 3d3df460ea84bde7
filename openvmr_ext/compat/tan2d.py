"""Drop-ins for 2D-TAN's `core.eval`."""

from typing import Any

import numpy as np

from openvmr_ext.compat import _arrays
from openvmr_ext.compat._suppress import Rule, suppress_rows

__all__ = ["iou", "nms"]


def iou(pred: list[Any], gt: list[Any]) -> Any:
    """The intersection over hull of P spans with G spans, as a (P, G) array.

    Either list may be a single span, and then has no axis in the result. Columns past the second are ignored.

    >>> iou([[0, 10], [20, 30]], [0, 5])
    array([0.5, 0. ])
    """
    one_pred, one_gt = _is_one_span(pred), _is_one_span(gt)
    a = _arrays.table("tan2d.iou", "pred", [pred] if one_pred else pred, 2)
    b = _arrays.table("tan2d.iou", "gt", [gt] if one_gt else gt, 2)
    return _arrays.overlap(a, b, "hull_iou")[0 if one_pred else slice(None), 0 if one_gt else slice(None)]


def _is_one_span(spans: list[Any]) -> bool:
    return len(spans) > 0 and not isinstance(spans[0], (list, tuple, np.ndarray))


def nms(dets: Any, thresh: float = 0.4, top_k: int = -1) -> Any:
    """The rows of `dets` whose IoU with every row kept before them is at most `thresh`.

    Args:
        dets: a list or array (N, 2 or more), best first. No score is read.
        top_k: the most rows to keep, if it is 1 or more.

    Returns:
        An array of whole rows, or `[]` for no rows.
    """
    if len(dets) == 0:
        return []
    rows = _arrays.table("tan2d.nms", "dets", dets, 2)
    equal_scores = np.zeros(len(rows), rows.dtype)  # so the earlier row wins
    picks, _ = suppress_rows("tan2d.nms", rows, equal_scores, top_k if top_k >= 1 else len(rows), Rule("sum", thresh))
    return rows.take(picks, 0)
