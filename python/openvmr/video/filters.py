"""FFmpeg's filters, over frames whose format may change on the way, as in a recording of television."""

import os
from collections.abc import Callable, Iterator
from typing import Any


class Filters:
    """`describe(frame)` gives the filters for frames like that one, each as "name" or "name=arguments"."""

    def __init__(self, describe: Callable[[Any], list[str]]) -> None:
        self._describe = describe
        self._source: str | None = None
        self._graph: Any = None

    def __call__(self, frame: Any) -> Iterator[Any]:
        """The frames that are ready once this one is in. None takes those that remain."""
        source = frame and _source(frame)
        if source != self._source:
            if self._source:
                yield from self._push(None)
            if source:
                self._graph = _graph(source, *self._describe(frame))
            self._source = source
        if source:
            yield from self._push(frame)

    def _push(self, frame: Any) -> Iterator[Any]:
        self._graph.push(frame)
        while True:
            try:
                yield self._graph.pull()
            except (BlockingIOError, EOFError):
                return


def _source(frame: Any) -> str:
    clock = f"time_base={frame.time_base.numerator}/{frame.time_base.denominator}"
    if hasattr(frame, "layout"):
        sound = f"sample_rate={frame.sample_rate}:sample_fmt={frame.format.name}:channel_layout={frame.layout.name}"
        return f"abuffer={clock}:{sound}"
    return f"buffer={clock}:video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"


def _graph(source: str, *filters: str) -> Any:
    from av.filter import Graph

    graph: Any = Graph()
    nodes = (text.partition("=") for text in (source, *filters, f"{source.partition('=')[0]}sink"))
    # As bytes, since PyAV 17 refuses a path that is not ASCII.
    graph.link_nodes(*(graph.add(name, os.fsencode(arguments) or None) for name, _, arguments in nodes)).configure()
    return graph
