"""Transformer blocks, with a key-value cache for incremental inference."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from bidarena.errors import BidarenaError


class KVCache:
    """One layer's keys and values for up to `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self.length = capacity, 0

    def append_tokens(self, pairs: Tensor) -> Tensor:
        """Append key-value `pairs`, [2, batch, head, token, channel], and return all pairs."""
        if not self.length:
            self._buffer = pairs.new_empty(*pairs.shape[:3], self._capacity, pairs.shape[4])
        start, self.length = self.length, self.length + pairs.shape[3]
        self._buffer[:, :, :, start : self.length] = pairs
        return self._buffer[:, :, :, : self.length]


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        if width % heads:
            raise BidarenaError(f"`width` must be a multiple of `heads` ({heads}), got {width}.")
        self._heads, self._causal = heads, causal
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:
        """Attend over `x`, of shape [batch, token, width], and any earlier tokens in `cache`."""
        qkv = self.project(x).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is None:
            queries, keys, values = qkv.unbind()
            output = scaled_dot_product_attention(queries, keys, values, is_causal=self._causal)
        else:
            keys, values = cache.append_tokens(qkv[1:])
            mask = torch.ones(x.shape[1], cache.length, dtype=torch.bool, device=x.device)
            mask = mask.tril(cache.length - x.shape[1])
            output = scaled_dot_product_attention(qkv[0], keys, values, mask)
        return self.merge(output.transpose(1, 2).flatten(2))


def make_feed_forward(width: int, expansion: int) -> nn.Module:
    """Create a two-layer ReLU network whose hidden size is `expansion * width`."""
    hidden_size = expansion * width
    return nn.Sequential(nn.Linear(width, hidden_size), nn.ReLU(), nn.Linear(hidden_size, width))


class CausalBlock(nn.Module):
    """A pre-norm causal transformer block, as in GPT-2."""

    def __init__(self, width: int, heads: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.before_attention, self.before_feed = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, causal=True)
        self.feed, self.dropout = make_feed_forward(width, expansion), nn.Dropout(dropout)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.before_attention(x), cache))
        return x + self.dropout(self.feed(self.before_feed(x)))
