"""A small encoder as ONNX text, whose mask and ending a test chooses."""

import numpy as np

from onnx_graphs import text_model

WIDTH, WORDS, POSITIONS = 32, 50, 24
# Each gives `masked` from `scores` and the float32 mask `wide`, of shape (batch, 1, 1, length).
MASKINGS = {
    "additive": "off = Sub(one, wide) bias = Mul(off, low) masked = Add(scores, bias)",
    "lowest": "off = Sub(one, wide) bias = Mul(off, lowest) masked = Add(scores, bias)",
    "boolean": "off = Equal(wide, zero) masked = Where(off, lowest, scores)",
}
FIRST = "y = Gather<axis=1>(tokens, zero_index)"
MASKED_SUM = (
    "column = Unsqueeze(kept, axis2) terms = Mul(tokens, column)"
    " total = ReduceSum<keepdims=0>(terms, axis1)"
)
MASKED_MEAN = f"{MASKED_SUM} count = ReduceSum(kept, axis1) y = Div(total, count)"


def encoder(ending, masking=MASKINGS["additive"], mask_type="int64", **constants):
    """One layer with two heads. `ending` gives `y` from `tokens`, and `kept` is the float mask."""
    projections = " ".join(
        f"{x}0 = MatMul(x, w{x}) {x}1 = Add({x}0, b{x}) {x}2 = Reshape({x}1, heads)"
        f" {x} = Transpose<perm={order}>({x}2)"
        for x, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    random = np.random.default_rng(3)
    weights = {f"w{x}": random.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5 for x in "qkvo"}
    numbers = {"zero": 0.0, "one": 1.0, "four": 4.0, "low": -10000.0, "lowest": -3.4e38}
    lists = {f"axis{axis}": [axis] for axis in range(3)} | {"axes12": [1, 2]}
    lists |= {"heads": [0, 0, 2, WIDTH // 2], "rows": [0, 0, WIDTH]}
    return text_model(
        f"""(int64[batch, length] ids, {mask_type}[batch, length] mask) => (y) {{
        length = Shape<start=1>(ids) places = Slice(position_table, axis0, length, axis0)
        words = Gather(word_table, ids) x = Add(words, places) {projections}
        kept = Cast<to=1>(mask) wide = Unsqueeze(kept, axes12)
        products = MatMul(q, k) scores = Div(products, four) {masking}
        shares = Softmax(masked) mixed = MatMul(shares, v)
        moved = Transpose<perm=[0, 2, 1, 3]>(mixed) joined = Reshape(moved, rows)
        out = MatMul(joined, wo) sum = Add(out, x) tokens = LayerNormalization(sum, gain)
        {ending} }}""",
        position_table=(POSITIONS, WIDTH),
        zero_index=0,
        **dict.fromkeys(("bq", "bk", "bv", "gain"), (WIDTH,)),
        **{"word_table": (WORDS, WIDTH)} | weights | numbers | lists | constants,
    )


def token_feed(mask, dtype="int64", words=WORDS):
    mask = np.array(mask, dtype)
    return {"ids": np.random.default_rng(4).integers(0, words, mask.shape), "mask": mask}


def right_padded(*lengths):
    return np.arange(max(lengths)) < np.array(lengths)[:, None]
