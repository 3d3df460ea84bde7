"""The locator on made-up footage whose right answer is plain, with no calibration."""

import itertools
import random

import pytest
import torch
from torch.nn import functional as F

from openvmr.untrained.locator import locate
from openvmr.untrained.reel import Reel

WIDTH = 256


class Set:
    """Frames are sums of random directions: what all frames share, a room, a thing that is asked for, and noise."""

    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.common, self.query, *self.rooms = self.directions(6)
        self.reference = F.normalize(0.3 * self.common + 0.3 * self.directions(64) + self.directions(1))

    def directions(self, count):
        return F.normalize(torch.randn(count, WIDTH, generator=self.generator))

    def frames(self, shown, room=0, noise=0.1):
        """`shown` says for each frame how plainly it shows the thing."""
        thing = torch.tensor(shown)[:, None] * self.query
        return F.normalize(self.common + self.rooms[room] + thing + noise * self.directions(len(shown)))

    def windows(self, rows, count, step=2.0):
        reel = Reel.of([rows], [step], self.reference)
        found = locate(reel, reel.heights((rows @ self.query).numpy()))
        return [(one.first, one.end) for one in itertools.islice(found, count)]


@pytest.mark.parametrize("seed", range(8))
class TestKindsOfFootage:
    def test_a_brief_action_in_a_room_that_matches_throughout(self, seed):
        made, first = Set(seed), 3 + 11 * seed
        rows = made.frames([0.3] * first + [0.6] * 4 + [0.3] * (100 - first))
        assert made.windows(rows, 1) == [(first, first + 4)]

    @pytest.mark.parametrize("rows", [1, 5, 30, 2000])
    def test_a_thing_in_view_throughout(self, seed, rows):
        made = Set(seed)
        assert made.windows(made.frames([0.5] * rows), 2) == [(0, rows)]

    def test_an_event_that_recurs(self, seed):
        made, rng = Set(seed), random.Random(seed)
        lengths = [rng.randint(3, 14) for _ in range(13)]
        edges = [0, *itertools.accumulate(lengths)]
        rows = made.frames([0.1 + 0.5 * (part % 2) for part, length in enumerate(lengths) for _ in range(length)])
        assert sorted(made.windows(rows, 6)) == list(zip(edges[1:-1:2], edges[2::2], strict=True))

    @pytest.mark.parametrize("length", [2, 7, 400])
    def test_a_scene_ends_at_its_cuts(self, seed, length):
        made = Set(seed)
        rows = torch.cat([made.frames([0.0] * 9, 1), made.frames([0.5] * length), made.frames([0.0] * 2, 2)])
        assert made.windows(rows, 1) == [(9, 9 + length)]

    def test_reversing_time_reverses_the_answer(self, seed):
        made, rng = Set(seed), random.Random(seed)
        rows = made.frames([rng.uniform(0.2, 0.4) for _ in range(rng.randint(20, 150))], noise=0.4)
        backwards = [(len(rows) - end, len(rows) - first) for first, end in made.windows(rows.flip(0), 3, 1.0)]
        assert made.windows(rows, 3, 1.0) == backwards
