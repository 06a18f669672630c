"""Implements multi-head attention in NumPy, in blocks of queries so that memory stays linear."""

from collections.abc import Iterator

import numpy as np

from tensortach.backend.ops_protocol import Attention
from tensortach.base.arrays import FloatArray

_BLOCK_QUERIES = 64


def _by_head(x: FloatArray, heads: int) -> FloatArray:
    """View (batch, length, width) as (batch, heads, length, width / heads)."""
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def _scale(inputs: Attention) -> np.float32:
    return np.float32((inputs.query.shape[2] // inputs.heads) ** -0.5)


def _score_blocks(inputs: Attention) -> Iterator[tuple[slice, FloatArray]]:
    """Yield each block of queries with its scaled scores. Masked keys score minus infinity."""
    query, key = _by_head(inputs.query, inputs.heads), _by_head(inputs.key, inputs.heads)
    query_places, key_places = np.arange(query.shape[2]), np.arange(key.shape[2])
    for start in range(0, len(query_places), _BLOCK_QUERIES):
        block = slice(start, start + _BLOCK_QUERIES)
        scores = (query[:, :, block] * _scale(inputs)) @ key.swapaxes(2, 3)
        if inputs.causal:
            np.copyto(scores, -np.inf, where=key_places > query_places[block, None])
        if inputs.padding is not None:
            np.copyto(scores, -np.inf, where=inputs.padding[:, None, None, :])
        yield block, scores


def _exp_below(scores: FloatArray, level: FloatArray) -> FloatArray:
    """Return `exp(scores - level)`, with zeros for a query whose keys are all masked."""
    return np.exp(scores - np.where(level == -np.inf, np.float32(0), level))


def attention(inputs: Attention) -> tuple[FloatArray, FloatArray]:
    batch, queries, _ = inputs.query.shape
    output = np.empty(inputs.query.shape, np.float32)
    log_sum_exp = np.empty((batch, inputs.heads, queries), np.float32)
    value = _by_head(inputs.value, inputs.heads)
    for block, scores in _score_blocks(inputs):
        peak = scores.max(axis=-1, keepdims=True, initial=-np.inf)
        powers = _exp_below(scores, peak)
        total = powers.sum(axis=-1, keepdims=True)
        # The largest score contributes exp(0), so only a fully masked query has a total below 1.
        _by_head(output, inputs.heads)[:, :, block] = powers @ value / np.maximum(total, 1)
        log_sum_exp[:, :, block] = (peak + np.log(total))[..., 0]
    return output, log_sum_exp


def attention_backward(
    inputs: Attention,
    log_sum_exp: FloatArray,
    grad: FloatArray,
    into: tuple[FloatArray, FloatArray, FloatArray],
) -> None:
    query, key, value, grad, grad_query, grad_key, grad_value = (
        _by_head(array, inputs.heads) for array in (*inputs[:3], grad, *into)
    )
    grad_key[...] = grad_value[...] = 0
    for block, scores in _score_blocks(inputs):
        weights = _exp_below(scores, log_sum_exp[:, :, block, None])
        grad_value += weights.swapaxes(2, 3) @ grad[:, :, block]
        grad_weights = grad[:, :, block] @ value.swapaxes(2, 3)
        expected = (grad_weights * weights).sum(axis=-1, keepdims=True)
        grad_scores = weights * (grad_weights - expected) * _scale(inputs)
        grad_query[:, :, block] = grad_scores @ key
        grad_key += grad_scores.swapaxes(2, 3) @ query[:, :, block]
