"""Self-attention with no mask."""

from torch import Tensor
from torch.nn import functional as F


def self_attention(projected: Tensor, heads: int, queries: int) -> Tensor:
    query, key, value = projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query[:, :, -queries:], key, value).transpose(1, 2).flatten(2)
