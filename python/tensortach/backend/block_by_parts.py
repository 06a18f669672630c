"""`Ops.transformer_block` from the other operations, for backends that have no single call."""

from tensortach.backend.ops_protocol import Attention, FrozenBlock, Ops, Padding
from tensortach.base.arrays import FloatArray


def block_by_parts(
    ops: Ops, block: FrozenBlock, x: FloatArray, causal: bool, padding: Padding | None
) -> FloatArray:
    batch, length, width = x.shape
    rows = x.reshape(-1, width)
    joint = block.in_proj.forward(ops.layer_norm(rows, *block.norm1), "identity", None)
    thirds = joint.reshape(batch, length, 3, width)
    query, key, value = (thirds[:, :, index] for index in range(3))
    mixed, _ = ops.attention(Attention(query, key, value, block.heads, causal, padding))
    rows = block.out_proj.forward(mixed.reshape(-1, width), "identity", rows)
    hidden = block.linear1.forward(ops.layer_norm(rows, *block.norm2), "gelu", None)
    return block.linear2.forward(hidden, "identity", rows).reshape(x.shape)
