"""Guesses which outputs are meant to feed which inputs."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from tensortach.graph.importers.onnx.inputs import declared_shape
from tensortach.onnx_io.reading import graph_inputs

if TYPE_CHECKING:
    import onnx

# Words that tell the two ends of a state apart, as in h_in and h_out, or past and present.
_ENDS = re.compile(r"(in|out)(put)?s?|new|next|old|prev(ious)?|past|present|init(ial)?|final|last")


def suggest_state(model: onnx.ModelProto) -> dict[str, str]:
    """The pairs that names and shapes imply, as `state=` takes them. They are only a guess.

    Two ends have one type and shapes that can be equal. Their names differ only as `h` and `h_out`
    or `state` and `stateN` do. Failing that, they are the only ones left of their fixed shape, and
    neither is the model's first input or output.
    """
    inputs, outputs = graph_inputs(model), list(model.graph.output)
    pairs: dict[str, str] = {}
    by_stem = defaultdict(list)
    for info in inputs:
        by_stem[_stem(info.name)].append(info)
    for output in outputs:
        stem = _stem(output.name)
        for name in filter(None, (stem, stem.removesuffix("n"), re.sub("n$", "0", stem))):
            fitting = [info for info in by_stem[name] if _may_be_equal(info, output)]
            if len(fitting) == 1 and len(inputs) > 1:
                pairs[output.name] = fitting[0].name
                by_stem[name].remove(fitting[0])
                break
    ends: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, infos, taken in ((0, inputs, set(pairs.values())), (1, outputs, set(pairs))):
        for info in infos[1:]:
            shape = _fixed_sizes(info)
            if info.name not in taken and shape and any(shape):
                ends[info.type.tensor_type.elem_type, shape][side].append(info.name)
    pairs |= {fed[0]: name[0] for name, fed in ends.values() if len(name) == len(fed) == 1}
    return pairs


def _stem(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)
    kept = [word.lower() for word in words if not _ENDS.fullmatch(word.lower())]
    # input_1 and output_1 have nothing in common.
    return "".join(kept) if any(word.isalpha() for word in kept) else ""


def _fixed_sizes(info: onnx.ValueInfoProto) -> tuple[int | None, ...] | None:
    shape = declared_shape(info)
    return None if shape is None else tuple(n if isinstance(n, int) else None for n in shape)


def _may_be_equal(a: onnx.ValueInfoProto, b: onnx.ValueInfoProto) -> bool:
    own, other = _fixed_sizes(a), _fixed_sizes(b)
    if a.type.tensor_type.elem_type != b.type.tensor_type.elem_type:
        return False
    if own is None or other is None:
        return True
    return len(own) == len(other) and all(
        None in pair or pair[0] == pair[1] for pair in zip(own, other, strict=True)
    )
