import pytest
import torch

from openvmr.grounding.familiarity import Familiarity, SentenceFlow, Wording
from openvmr.grounding.queries import Text


def texts(count, shift=0.0):
    return [Text(vector, 5) for vector in torch.randn(count, 12) * torch.linspace(0.1, 2, 12) + shift]


@pytest.fixture
def familiarity():
    torch.manual_seed(0)
    density = SentenceFlow(12, 2, None)
    density.fit_whitening(torch.stack([text.vector for text in texts(500)]))
    return Familiarity(density, None)


@pytest.mark.parametrize(("alpha", "low", "high"), [(5, 0.035, 0.065), (0, 0, 0.004)])
def test_the_boundary_rejects_its_share_of_new_sentences(familiarity, alpha, low, high):
    familiarity.set_boundary(texts(2000), alpha)
    assert low <= (familiarity(texts(4000)) < 0).float().mean() <= high
    assert (familiarity(texts(100, shift=4)) < 0).all()


@pytest.mark.parametrize("count", [1, 4, 8])
def test_a_few_held_out_sentences_do_not_make_it_strict(familiarity, count):
    familiarity.set_boundary(texts(count), 5)
    assert (familiarity(texts(1000)) < 0).float().mean() < 0.08


def test_wording_prefers_seen_pairs_then_seen_tokens():
    wording = Wording(0)
    wording.fit([torch.tensor([1, 50, 60, 2])] * 20, commonest=10)
    seen, turned, unseen = wording(list(torch.tensor([[1, 50, 60, 2], [1, 60, 50, 2], [1, 70, 9000, 2]])))
    assert seen > turned > unseen
