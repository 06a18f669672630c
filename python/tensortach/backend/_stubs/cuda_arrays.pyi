from typing import TypeAlias

from tensortach.backend.cuda.array import CudaArray

_Operand: TypeAlias = CudaArray | float

MAP_OPS: dict[str, int]

def map(  # noqa: A001
    op: int, in_floats: bool, y: CudaArray, a: _Operand, b: _Operand, c: _Operand, /
) -> None: ...
def fold(
    op: int,
    x: CudaArray,
    outer: int,
    length: int,
    inner: int,
    y: CudaArray,
    places: CudaArray | None,
    /,
) -> None: ...
def scan(x: CudaArray, count: int, sums_before: CudaArray, total: CudaArray, /) -> None: ...
