"""Write annotation rows, for benchmarks and tests that make their own."""

import json
from collections.abc import Iterable
from pathlib import Path

from openvmr.common.atomic import write_text
from openvmr.formats.annotations.moments import Annotation


def write_annotations(path: str | Path, rows: Iterable[Annotation]) -> None:
    """Write JSON Lines. A positive without a window gets a reversed one, so that it is read back as it was."""
    lines = []
    for row in rows:
        record: dict[str, object] = {"qid": row.qid, "query": row.query, "vid": row.vid, "duration": row.duration}
        if row.present is not None:
            record["relevant_windows"] = row.windows or ([[1, 0]] if row.present else [])
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    write_text(path, "".join(lines))
