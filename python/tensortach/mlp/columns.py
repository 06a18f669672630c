"""Checks that a data frame's columns are in the order that a model was trained on."""

from tensortach.base.errors import InputError


def column_names(x: object) -> tuple[str, ...]:
    """Return a data frame's column names, or nothing unless they are all text."""
    names = tuple(getattr(x, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else ()


def check_column_order(subject: str, x: object, trained: tuple[str, ...]) -> None:
    """Raise if a column that the model knows is at another position. Renamed columns pass."""
    if not trained:
        return
    for index, (name, expected) in enumerate(zip(column_names(x), trained, strict=False)):
        if name != expected and name in trained:
            raise InputError(
                f"{subject}: column {index} is {name!r}, but the model was trained with "
                f"{expected!r} there: reorder the columns, or pass an array"
            )
