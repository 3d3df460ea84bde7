"""The pairs of the open-set protocol, as QVHighlights' JSON Lines, which most programs read."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openvmr.common.atomic import write_text
from openvmr.formats.annotations.moments import Annotation

_LOST = [[1.0, 1.0]]  # A positive whose labels were all dropped stays a miss. With no label it would be a negative.


def _record(row: Annotation) -> dict[str, Any]:
    record: dict[str, Any] = {"qid": row.qid, "query": row.query, "vid": row.vid, "duration": row.duration}
    record |= {"relevant_windows": (row.windows or _LOST) if row.present else [], "sentence_from": row.source}
    if row.saliency:
        record |= {"relevant_clip_ids": row.saliency.clips, "saliency_scores": row.saliency.ratings}
    return record


def write_pairs(path: str | Path, rows: Iterable[Annotation]) -> None:
    write_text(path, "".join(json.dumps(_record(row), ensure_ascii=False) + "\n" for row in rows))
