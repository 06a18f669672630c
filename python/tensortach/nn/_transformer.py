"""Defines attention and the Transformer. Parameters are named as in PyTorch's encoder layers."""

from typing import Any

import numpy as np

from tensortach import backend
from tensortach.base.arrays import Array
from tensortach.base.checks import whole_number
from tensortach.base.errors import InputError
from tensortach.nn import _functional
from tensortach.nn._devices import on_gpu
from tensortach.nn._frozen_blocks import FrozenBlocks
from tensortach.nn._layers import (
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    apply_linear,
    is_plain,
    packed_if_frozen,
    uniform_parameter,
)
from tensortach.nn._module import Module
from tensortach.nn._recording import is_recording
from tensortach.nn._tensor import Parameter, Tensor, as_tensor, wrap
from tensortach.nn._variable import floats


class MultiheadAttention(Module):
    """Multi-head attention, with input and output projections.

    Each head computes `softmax(q @ k.T / sqrt(head width)) @ v`. Inputs are (batch, length,
    embed_dim). Memory is linear in the lengths.
    """

    def __init__(
        self, embed_dim: int, num_heads: int, *, bias: bool = True, batch_first: bool = True
    ) -> None:
        self.embed_dim = whole_number("MultiheadAttention: embed_dim", embed_dim)
        self.num_heads = whole_number("MultiheadAttention: num_heads", num_heads)
        if embed_dim % num_heads:
            raise InputError(f"attention: {num_heads} heads do not divide the width, {embed_dim}")
        self.batch_first = batch_first
        self.in_proj_weight = uniform_parameter(
            (3 * embed_dim, embed_dim), (1.5 / embed_dim) ** 0.5
        )
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim, np.float32)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias is not None:
            self.out_proj.bias.data[:] = 0

    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        key_padding_mask: Any = None,
        *,
        is_causal: bool = False,
    ) -> tuple[Tensor, None]:
        """Return the output, and None in place of the attention weights, which are never formed.

        `key` defaults to `query`, and `value` to `key`. `key_padding_mask` is bool of shape (batch,
        keys), true at the keys to ignore. Under `is_causal`, query i sees keys 0 to i.
        """
        key = query if key is None else key
        value = key if value is None else value
        given = [query] if query is key is value else [query, key, value]
        sources = [as_tensor(source, "attention", self.in_proj_weight) for source in given]
        self._check_shapes([source.shape for source in sources])
        if not self.batch_first:
            sources = [source.transpose(0, 1) for source in sources]
        output = self.out_proj(self._mixed(sources, is_causal, key_padding_mask))
        return output if self.batch_first else output.transpose(0, 1), None

    def _mixed(self, sources: list[Tensor], causal: bool, padding_mask: Any) -> Tensor:
        """Compute attention up to the output projection. Self-attention projects in one product."""
        weight, bias, width = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        if len(sources) == 1:
            packed = None if sources[0]._trace else packed_if_frozen(self, weight, bias)
            projected = [_functional.linear(sources[0], weight, bias, packed=packed)]
        else:
            thirds = [slice(start, start + width) for start in (0, width, 2 * width)]
            projected = [
                _functional.linear(source, weight[third], None if bias is None else bias[third])
                for source, third in zip(sources, thirds, strict=True)
            ]
        return _functional.attention(projected, self.num_heads, bool(causal), padding_mask)

    def _check_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        batch_axis = 0 if self.batch_first else 1
        if (
            any(shape[2:] != (self.embed_dim,) for shape in shapes)
            or len({shape[batch_axis] for shape in shapes}) > 1
            or len(set(shapes[1:])) > 1
        ):
            axes = "batch, length" if self.batch_first else "length, batch"
            raise InputError(
                f"attention: query, key and value must be ({axes}, {self.embed_dim}), with one "
                f"batch size and as many keys as values: got {', '.join(map(str, shapes))}"
            )


class TransformerBlock(Module):
    """Computes `x += attention(norm1(x))`, then `x += linear2(gelu(linear1(norm2(x))))`."""

    def __init__(self, dim: int, num_heads: int, ffn_dim: int, dropout: float) -> None:
        self.self_attn = MultiheadAttention(dim, num_heads)
        self.linear1 = Linear(dim, ffn_dim)
        self.linear2 = Linear(ffn_dim, dim)
        self.norm1 = LayerNorm(dim)
        self.norm2 = LayerNorm(dim)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, causal: bool = False, padding_mask: Any = None) -> Tensor:
        mixed = self.self_attn._mixed([self.norm1(x)], causal, padding_mask)
        x = self._added(x, self.self_attn.out_proj, mixed)
        return self._added(x, self.linear2, apply_linear(self.linear1, self.norm2(x), "gelu"))

    def _added(self, x: Tensor, projection: Linear, branch: Tensor) -> Tensor:
        if self.dropout.training and self.dropout.p:
            return x + self.dropout.forward(projection(branch))
        return apply_linear(projection, branch, residual=x)


def _frozen_arrays(block: Any, dim: int) -> list[Array | None] | None:
    """The block's weights, if it is frozen, on the CPU, and computes what it did when built."""
    if type(block) is not TransformerBlock or not is_plain(block, TransformerBlock):
        return None
    attention, norms = block.self_attn, (block.norm1, block.norm2)
    linears = attention.out_proj, block.linear1, block.linear2
    if not attention.in_proj_weight._is_frozen or (block.dropout.training and block.dropout.p):
        return None
    pairs: list[tuple[Tensor, Tensor | None]]
    pairs = [(each.weight, each.bias) for each in norms if is_plain(each, LayerNorm)]
    pairs += [(attention.in_proj_weight, attention.in_proj_bias)]
    pairs += [(each.weight, each.bias) for each in linears if is_plain(each, Linear)]
    shapes = [weight.shape for weight, _ in pairs]
    ffn_dim = shapes[-1][-1]
    if shapes != [(dim,), (dim,), (3 * dim, dim), (dim, dim), (ffn_dim, dim), (dim, ffn_dim)]:
        return None
    if any(bias is not None and bias.shape != weight.shape[:1] for weight, bias in pairs):
        return None
    tensors = [tensor for pair in pairs for tensor in pair]
    if any(t is not None and (not t._is_frozen or on_gpu(t._data)) for t in tensors):
        return None
    return [None if tensor is None else tensor._data for tensor in tensors]


class Transformer(Module):
    """Maps tokens of shape (batch, length) to logits of shape (batch, length, vocab_size).

    It has token and learned position embeddings, pre-norm blocks with a GELU feed-forward, a final
    norm and an untied head. Under `causal` a position sees only itself and those before it.
    `dropout` acts on each block's two branches.
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        num_heads: int,
        num_layers: int,
        ffn_dim: int,
        max_seq_len: int,
        causal: bool = False,
        dropout: float = 0.0,
    ) -> None:
        self.vocab_size = whole_number("Transformer: vocab_size", vocab_size)
        self.dim = whole_number("Transformer: dim", dim)
        self.num_heads = whole_number("Transformer: num_heads", num_heads)
        self.num_layers = whole_number("Transformer: num_layers", num_layers)
        self.ffn_dim = whole_number("Transformer: ffn_dim", ffn_dim)
        self.max_seq_len = whole_number("Transformer: max_seq_len", max_seq_len)
        self.causal = causal
        self.token_embedding = Embedding(vocab_size, dim)
        self.position_embedding = Embedding(max_seq_len, dim)
        self.layers = [
            TransformerBlock(dim, num_heads, ffn_dim, dropout) for _ in range(num_layers)
        ]
        self.norm = LayerNorm(dim)
        self.head = Linear(dim, vocab_size)

    def forward(self, tokens: Any, padding_mask: Any = None) -> Tensor:
        """Return the logits. `padding_mask` is bool like `tokens`, true at positions to ignore."""
        tokens = as_tensor(tokens, "Transformer", getattr(self.token_embedding, "weight", None))
        if tokens.ndim != 2:
            raise InputError(f"Transformer: tokens must be (batch, length), not {tokens.shape}")
        positions = self._positions(tokens)
        x = self.token_embedding(tokens) + self.position_embedding(positions)
        return apply_linear(self.head, self.norm(self._through_blocks(x, padding_mask)))

    def _positions(self, tokens: Tensor) -> Any:
        length = tokens.shape[1]
        if tokens._trace:
            return tokens._trace.positions(length, self.max_seq_len)
        if length > self.max_seq_len:
            raise InputError(
                f"Transformer: a sequence of {length} tokens is longer than max_seq_len, "
                f"{self.max_seq_len}"
            )
        return np.arange(length)

    def _through_blocks(self, x: Tensor, padding_mask: Any) -> Tensor:
        if frozen := self._frozen_blocks(x):
            padding = _functional.checked_padding(padding_mask, x._data)
            return wrap(frozen.run(self, floats(x._data), padding))
        for layer in self.layers:
            x = layer(x, self.causal, padding_mask)
        return x

    def _frozen_blocks(self, x: Tensor) -> FrozenBlocks | None:
        """The blocks as a graph, if that computes on `x` just what they do."""
        if x._trace or x.ndim != 3 or on_gpu(x._data) or is_recording((x,)):
            return None
        arrays: list[Array | None] = []
        settings: list[Any] = [backend.active, bool(self.causal)]
        for block in self.layers:
            if (own := _frozen_arrays(block, x.shape[2])) is None:
                return None
            arrays += own
            settings += [block.self_attn.num_heads, block.norm1.eps, block.norm2.eps]
        if not arrays:
            return None
        kept: FrozenBlocks | None = vars(self).get("_packed")
        if kept is None or not kept.holds_for(arrays, settings):
            kept = vars(self)["_packed"] = FrozenBlocks(arrays, settings)
        return kept
