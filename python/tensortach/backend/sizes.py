"""Evaluates a program's sizes for the free axes of one call."""

import operator
from collections.abc import Callable, Iterable, Sequence

from tensortach.backend.program import Entry, Program, Size
from tensortach.base.errors import InputError

LARGEST_SIZE = 2**40

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda left, right: left // right if right else 0,
    "min": min,
    "max": max,
}


class Sizes:
    """The value of every size in a program, given the lengths of its free axes."""

    def __init__(self, program: Program, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)
        self._program = program
        self._entries = list(axes)
        for operation, left, right in program.sizes:
            value = OPERATIONS[operation](self.of(left), self.of(right))
            if abs(value) > LARGEST_SIZE:
                raise InputError(f"a size of this graph exceeds 2^40 where {self}")
            self._entries.append(value)

    def of(self, size: Size) -> int:
        return self._entries[size.number] if isinstance(size, Entry) else size

    def shape(self, sizes: Iterable[Size]) -> tuple[int, ...]:
        return tuple(self.of(size) for size in sizes)

    def check_requirements(self) -> None:
        for smaller, larger, message in self._program.requirements:
            if self.of(smaller) > self.of(larger):
                raise InputError(message)

    def __str__(self) -> str:
        pairs = zip(self._program.axes, self.axes, strict=True)
        return " and ".join(f"{name} is {length}" for name, length in pairs)


def size_name(program: Program, size: Size, depth: int = 4) -> int | str:
    """A size as users see it: a number, a free axis's name, or a formula such as `2*frames`."""
    if not isinstance(size, Entry):
        return size
    if size.number < len(program.axes):
        return program.axes[size.number]
    if depth == 0:
        return "..."
    operation, *operands = program.sizes[size.number - len(program.axes)]
    left, right = (str(size_name(program, operand, depth - 1)) for operand in operands)
    if operation in ("min", "max"):
        return f"{operation}({left}, {right})"
    if operation != "add":
        right = _bracketed(right)
    if operation in ("mul", "div"):
        left = _bracketed(left)
    sign = {"add": "+", "sub": "-", "mul": "*", "div": "//"}[operation]
    return f"{left}{sign}{right}".replace("+-", "-")


def shape_text(program: Program, shape: Iterable[Size]) -> str:
    names = [str(size_name(program, size)) for size in shape]
    return f"({', '.join(names)}{',' * (len(names) == 1)})"


def _bracketed(text: str) -> str:
    return f"({text})" if any(sign in text for sign in "+-*/") else text
