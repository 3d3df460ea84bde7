"""Decode only what the sampled frames depend on.

Phones and cameras write a key frame every second or two, and nothing after a sampled frame is needed until the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import Packet

    from openvmr.video.restarts import Restarts

_LONGEST_GROUP = 400  # Packets held at once.
_WORTH_A_RESTART = 4  # Packets.


def needed_packets(
    packets: Iterable[Packet],
    restarts: Restarts,
    shown_at: Callable[[Packet], float],
    last_sample: Callable[[float], float],
) -> Iterator[Packet | None]:
    """The packets of one stream, with None where some were left out, so that the decoder must start afresh.

    Args:
        shown_at: a packet's time in seconds, or infinity if it has none.
        last_sample: the latest time before the given one at which the picture is wanted.
    """
    group: list[Packet] = []
    restarted, least = False, 1  # The very first packet may tell the decoder about the encoder's quirks.
    for packet in packets:
        if group and restarts.is_start(packet):
            needed = max(least, _needed([*map(shown_at, group)], shown_at(packet), last_sample))
            yield from group[:needed]
            if needed < len(group) and (needed or not restarted):
                yield None
            restarted, group, least = needed < len(group), [], 0
        elif len(group) == _LONGEST_GROUP:
            yield from group
            restarted, group, least = False, [], 0
        group.append(packet)
        if restarts.changes_settings(packet):
            least = len(group)
    yield from group


def _needed(times: list[float], next_key: float, last_sample: Callable[[float], float]) -> int:
    """How many of a group's packets, in stored order, it takes to show every sample before the next key frame."""
    if max(*times, next_key) == float("inf") or next_key <= times[0]:
        return len(times)
    sample = last_sample(next_key)
    needed = max((place + 1 for place, time in enumerate(times) if time <= sample), default=0)
    return len(times) if needed and len(times) - needed < _WORTH_A_RESTART else needed
