"""Gathers, scatters, and masks that are made from positions."""

from tensortach.base.errors import InputError
from tensortach.graph.builder import Builder
from tensortach.graph.builder.arithmetic import require_type
from tensortach.graph.builder.layers import affine_indices
from tensortach.graph.importers.onnx.node import Entry, Node, from_the_front
from tensortach.graph.index_map import IndexMap, inverse
from tensortach.graph.ir import Value


def _gather(n: Node) -> Value:
    b, x, indices = n.b, n[0], n[1]
    axis = n.axis(x.rank, 0)
    if indices.rank == 0 and indices.data is not None and indices.constant is None:
        index = indices.data.item()
        if b.at_most(0, index) and b.at_most(index + 1, x.shape[axis]):
            return b.transpose(b.slice(x, axis, index, 1), [a for a in range(x.rank) if a != axis])
    return b.gather(x, indices, axis)


def _along_axis(n: Node) -> IndexMap:
    """The view (..., N) of the table in which each of the indices picks from its own row."""
    x, indices = n[0], n[1]
    require_type(indices.dtype, ("int32", "int64"))
    axis, index = n.axis(x.rank, 0), IndexMap.box(x.shape)
    for other, (size, length) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            n.b.require(length, size, f"it has {length} indices along an axis of {size}")
            index = index.sliced(other, 0, length)
    order = [*(None if other == axis else other for other in range(x.rank)), axis]
    return index.permuted(order).broadcast((*indices.shape, x.shape[axis]))


def _gather_elements(n: Node) -> Value:
    return n.b.look_up(n.b.view(n[0], _along_axis(n)), [n[1]], n[1].shape)


def _reduction(n: Node) -> str:
    how: str = n.choice("reduction", "none", "add", "mul", "max", "min")
    return "set" if how == "none" else how


def _scatter_elements(n: Node) -> Value:
    updates = n.b.with_shape(n[2], n[1].shape, "the sizes of the updates and the indices")
    return n.b.scatter(n[0], _along_axis(n), [n[1]], updates, _reduction(n))


def _by_coordinates(n: Node, batch_axes: int) -> tuple[IndexMap, list[Value]]:
    """The view (..., N1, ..., Nk) of the table that coordinates pick from, and each coordinate."""
    b, x, indices = n.b, n[0], n[1]
    require_type(indices.dtype, ("int32", "int64"))
    (count,) = n.fixed(indices.shape[-1:], "number of coordinates")
    if not 0 < count <= x.rank - batch_axes or batch_axes >= indices.rank:
        raise InputError(f"it is malformed: it has {count} coordinates for {x.rank} axes")
    picked, rest = range(batch_axes, batch_axes + count), range(batch_axes + count, x.rank)
    for axis in range(batch_axes):
        b.require_equal(x.shape[axis], indices.shape[axis], "the batch sizes")
    order = [*range(batch_axes), *[None] * (indices.rank - 1 - batch_axes), *rest, *picked]
    shape = (*indices.shape[:-1], *(x.shape[axis] for axis in (*rest, *picked)))
    spread = [*range(indices.rank - 1), *[None] * len(rest)]
    coordinates = [b.transpose(b.slice(indices, -1, at, 1), spread) for at in range(count)]
    return IndexMap.box(x.shape).permuted(order).broadcast(shape), coordinates


def _gather_nd(n: Node) -> Value:
    index, coordinates = _by_coordinates(n, n.attribute("batch_dims", 0))
    return n.b.look_up(n.b.view(n[0], index), coordinates, index.shape[: -len(coordinates)])


def _scatter_nd(n: Node) -> Value:
    b, x, how = n.b, n[0], _reduction(n)
    index, coordinates = _by_coordinates(n, 0)
    updates = b.with_shape(n[2], index.shape[: -len(coordinates)], "the sizes of the updates")
    block = _as_block(b, x, index, coordinates, updates) if how == "set" else None
    return block or b.scatter(x, index, coordinates, updates, how)


def _as_block(
    b: Builder, x: Value, index: IndexMap, coordinates: list[Value], updates: Value
) -> Value | None:
    """The scatter as the replacement of one block, if its coordinates are constant and form one."""
    starts, moves = [], []
    for size, coordinate in zip(x.shape, coordinates, strict=False):
        places = coordinate.constant
        if places is None or not (line := affine_indices(places, size)):
            return None
        b.require_indices(places, size)
        starts.append(line[0])
        moves.append(line[1])
    count, rank = len(coordinates), updates.rank
    steps = [(*(move[a] for move in moves), *index.steps[a][count:]) for a in range(rank)]
    place = IndexMap.of(updates.shape, (0,) * x.rank, steps)
    reaches = [place.reach(axis) for axis in range(x.rank)]
    block = tuple(reach[1] + 1 for reach in reaches if reach)
    if (order := place.as_order(block)) is None:
        return None
    return b.update(
        x, (*starts, *[0] * (x.rank - count)), b.transpose(updates, inverse(order, x.rank))
    )


def _trilu(n: Node) -> Value:
    b, x = n.b, n[0]
    rows, columns = b.transpose(b.range(0, x.shape[-2]), [0, None]), b.range(0, x.shape[-1])
    diagonal = b.add(rows, b.reshape(n[1], ())) if n.optional(1) else rows
    pair = (diagonal, columns) if n.flag("upper", True) else (columns, diagonal)
    return b.elementwise("where", b.elementwise("less_equal", *pair), x, 0)


def _one_hot(n: Node) -> Value:
    b, (depth,) = n.b, n.sizes(1, "depth")
    indices = b.cast(n[0], "int64")
    (axis,) = from_the_front([n.attribute("axis", -1)], indices.rank + 1)
    if n.opset >= 11:
        wrapped = b.add(indices, b.sizes(depth))
        indices = b.elementwise("where", b.elementwise("less", indices, 0), wrapped, indices)
    indices = b.transpose(indices, [*range(indices.rank), None])
    off, on = (b.slice(n[2], 0, at, 1) for at in (0, 1))
    y = b.elementwise("where", b.elementwise("equal", indices, b.range(0, depth)), on, off)
    return b.move_axis(y, -1, axis)


OPERATORS: dict[str, Entry] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Trilu": _trilu,
}
