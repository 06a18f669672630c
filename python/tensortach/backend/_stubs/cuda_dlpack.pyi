class Borrowed: ...

def borrow(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, tuple[int, int, int], Borrowed, bool]:
    """The address, shape, strides, type (code, bits, lanes), owner, and whether it is writable."""

def return_finished() -> None:
    """Gives back the dropped tensors that our queued work is done with."""

def lend_legacy(
    array: object, type_code: int, bits: int, on_other_streams: bool, copied: bool, /
) -> object: ...
def lend_versioned(
    array: object, type_code: int, bits: int, on_other_streams: bool, copied: bool, /
) -> object: ...
def hand_over(stream: int, /) -> None: ...
