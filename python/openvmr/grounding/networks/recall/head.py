"""From a few numbers for each row of a scene, to a probability for each of its windows, and to the answer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr_ext import temporal_iou

PLACES = 4  # The first channels say where a row lies in its video.
_KNOTS, _KNOT_SPACING = 12, 0.5  # Over the logarithm of a window's rows, for a sentence's taste in lengths.
_LENGTH_GAIN, _ROW_GAIN = 3.0, 0.3
_DILATIONS = (1, 2, 4)
_HIDDEN_DROPOUT = 0.1
_END_BITS = 7  # A scene offers fewer than 2 ** 7 starts, and as many ends.
_LIKELIEST = (512, 96)  # The windows that stand for all, when picking the first and when picking the others.
_USEFUL_IOU, _TIE = (0.3, 0.8), 0.005  # Among windows that are all as good as exact, the likeliest wins.


class Head(nn.Module):
    """Convolutions over time, tuned by the sentence. It never sees a picture, so it cannot learn one by heart.

    All its outputs start at zero.
    """

    def __init__(self, channels: int, sentence_width: int, width: int, dropouts: tuple[float, float]) -> None:
        super().__init__()
        self.width, self.channel_dropout, self.text_dropout = width, nn.Dropout1d(dropouts[0]), nn.Dropout(dropouts[1])
        self.first = nn.Conv1d(channels, width, 3, padding=1)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=step, dilation=step) for step in _DILATIONS)
        self.scene = nn.Linear(width, width)
        self.sentence = nn.Linear(sentence_width, 2 * width + _KNOTS + 2 * PLACES)
        self.last, self.presence = nn.Conv1d(width, 5, 1), nn.Linear(width, 1)
        for weight in (*self.sentence.parameters(), *self.last.parameters(), *self.presence.parameters()):
            nn.init.zeros_(weight)

    def forward(self, channels: Tensor, sentence: Tensor, real: Tensor) -> tuple[Tensor, ...]:
        """From (Q, C, T) channels, (Q, S) features of the sentence and a (Q, T) mask.

        Returns:
            (Q, T + 1, 4) terms of windows, see `score_windows`; (Q, T) logits of saliency; (Q,) of presence; and
            the (Q,) mean square of its outputs, less what it says of every sentence and scene alike.
        """
        real = real[:, None]
        tuning = self.sentence(self.text_dropout(sentence))
        gain, bias, lengths, places = tuning.split([self.width, self.width, _KNOTS, 2 * PLACES], 1)
        hidden = (self.first(self.channel_dropout(channels)) * (1 + gain[..., None]) + bias[..., None]) * real
        for layer in self.layers:
            hidden = (hidden + layer(F.dropout(F.gelu(hidden), _HIDDEN_DROPOUT, self.training))) * real
        scene = F.gelu(hidden).sum(2) / real.sum(2)
        outputs, presence = (
            self.last(F.gelu(hidden + self.scene(scene)[..., None])).float(),
            self.presence(scene).float(),
        )
        size = (outputs[:, :4].square() * real).sum((1, 2)) / real.sum((1, 2)) + presence[:, 0].square()
        size = size + (tuning - self.sentence.bias)[:, 2 * self.width :].square().sum(1)
        opens, closes, each, mean, saliency = outputs.unbind(1)
        early, late = (places.unflatten(1, (2, PLACES)) @ channels[:, :PLACES]).unbind(1)
        sizes = torch.arange(real.shape[2] + 1, device=real.device).clamp(min=1).log() / _KNOT_SPACING
        bumps = (-(sizes - torch.arange(_KNOTS, device=real.device)[:, None]).square() / 2).exp()
        so_far = running_sum(_ROW_GAIN * each)
        opens, closes = F.pad(opens + early, (0, 1)) - so_far, F.pad(closes + late, (1, 0)) + so_far
        terms = torch.stack([opens, closes, _LENGTH_GAIN * (lengths @ bumps).float(), running_sum(mean)], 2)
        return terms, saliency, presence[:, 0], size


def running_sum(values: Tensor) -> Tensor:
    """(Q, T + 1) the sum of the (Q, T) values before each place."""
    return F.pad(values.cumsum(1), (1, 0))


def candidates(terms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(Q, P, 2) int64 windows, and which are valid. A long scene offers the best start and end of each block."""
    rows = terms.shape[1] - 1
    block = 1 << max(rows.bit_length() - _END_BITS, 0)
    ends = torch.stack([terms[:, :-1, 0], terms[:, 1:, 1]], 1).detach()
    ends = ends.masked_fill(torch.arange(rows, device=terms.device) >= lengths[:, None, None], -torch.inf)
    first, last = F.max_pool1d(ends, block, ceil_mode=True, return_indices=True)[1].unbind(1)
    earlier, later = torch.triu_indices(first.shape[1], first.shape[1], device=terms.device)
    spans = torch.stack([first[:, earlier], last[:, later] + 1], 2)
    spans[:, 0, 1] = spans[:, 0, 1].maximum(spans[:, 0, 0] + 1)
    return spans, (spans[..., 0] < spans[..., 1]) & (spans[..., 1] <= lengths[:, None])


def score_windows(terms: Tensor, spans: Tensor, valid: Tensor) -> Tensor:
    """(Q, P) log-probabilities. The terms are by start, by end, by length, and a running sum whose mean counts."""
    (opens, closes, sizes, sums), (first, end) = terms.unbind(2), spans.unbind(2)
    rows = (end - first).clamp(min=1)
    scores = opens.gather(1, first) + closes.gather(1, end) + sizes.gather(1, rows)
    scores = scores + (sums.gather(1, end) - sums.gather(1, first)) / rows
    return scores.masked_fill(~valid, -torch.inf).log_softmax(1)


def best_windows(spans: Tensor, scores: Tensor, threshold: float, count: int) -> tuple[Tensor, Tensor]:
    """(Q, K, 2) each the window expected to overlap the moment best, if it is none of the earlier ones.

    Also their (Q, K) log-probabilities of being about right, falling, and -inf where no window was left.
    """
    picks, chances = [], []
    for pick in range(count):
        top, index = scores.topk(min(_LIKELIEST[pick > 0], scores.shape[1]))
        likely, odds = spans.take_along_dim(index[..., None], 1), top.softmax(1).nan_to_num()
        worth = (temporal_iou(likely, likely).clamp(*_USEFUL_IOU) @ odds[..., None])[..., 0] + _TIE * odds
        picks.append(likely.take_along_dim(worth.masked_fill(top.isinf(), -1).argmax(1)[:, None, None], 1))
        overlaps = temporal_iou(picks[-1], spans)[:, 0]
        chances.append(scores.masked_fill(overlaps < 0.5, -torch.inf).logsumexp(1))
        scores = scores.masked_fill(overlaps > min(threshold, 0.999), -torch.inf)
    return torch.cat(picks, 1), torch.stack(chances, 1).cummin(1).values
