"""Every public Python name with its signature, and every command with its flags.

`python tests/python/support/public_surface.py` rewrites public_surface.txt. After a release, a line
of that list may only gain optional arguments.
"""

import enum
import importlib
import inspect
import re
from pathlib import Path

LIST = Path(__file__).parents[1] / "public_surface.txt"

# A name in two of them is described under the first.
MODULES = ("tensortach.nn", "tensortach", "tensortach.bench", "tensortach.bench.backend")
# Not exported, but public functions return them.
RETURNED = (
    "tensortach.graph.graph.TensorInfo",
    "tensortach.graph.stream.Stream",
    "tensortach.models.macs.Count",
    "tensortach.profiling.figures.RegionStats",
    "tensortach.profiling.figures.RegionNode",
)
# What Python, dataclasses and pydantic put in a class differs between their versions.
_NOT_OURS = {"model_config", "model_fields", "model_computed_fields"}
_SPECIAL = re.compile(
    r"__([ri]?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor)|abs|neg|pos|invert|[gl][et]"
    r"|bool|float|int|index|len|iter|contains|[gs]etitem|call|enter|exit|array|dlpack(_device)?)__"
)


def surface():
    values = {}
    for name in MODULES:
        module = importlib.import_module(name)
        values |= {f"{name}.{key}": getattr(module, key) for key in sorted(module.__all__)}
    for path in RETURNED:
        module, _, name = path.rpartition(".")
        values[f"(returned) {name}"] = getattr(importlib.import_module(module), name)
    first_names = {id(value): name for name, value in reversed(values.items())}
    lines = []
    for name, value in values.items():
        if not callable(value):
            lines.append(name)
        elif first_names[id(value)] != name:
            lines.append(f"{name} is {first_names[id(value)]}")
        elif isinstance(value, type):
            lines += _class_lines(name, value, first_names)
        else:
            lines.append(name + _signature(value))
    return [*lines, *_command_lines()]


def _class_lines(name, kind, public):
    """What a public base class gives it is listed there."""
    if issubclass(kind, enum.Enum):
        return [name, *(f"{name}.{member.name} = {member.value!r}" for member in kind)]
    base = next((base for base in kind.__mro__[1:] if id(base) in public), object)
    # Timer takes its arguments through a hook, since the compiled base class parses them.
    lines = [name + _signature(getattr(kind, "_arguments", kind))]
    if base is not object:
        lines[0] += f" extends {public[id(base)]}"
    owners = [c for c in kind.__mro__ if c.__module__.startswith("tensortach")]
    keys = {key for owner in owners if owner not in base.__mro__ for key in vars(owner)}
    for key in sorted(key for key in keys - _NOT_OURS if not key.startswith("_")):
        member = getattr(kind, key)
        lines.append(f"{name}.{key}{_signature(member) if callable(member) else ''}")
    return lines + [f"{name}.{key}" for key in sorted(keys) if _SPECIAL.fullmatch(key)]


def _signature(function):
    """Without annotations, whose spelling may change."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_shown(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


class _Name(str):
    __repr__ = str.__str__


def _shown(default):
    if isinstance(default, enum.Enum):
        return _Name(f"{type(default).__name__}.{default.name}")
    is_named = callable(default) and default is not inspect.Parameter.empty
    return _Name(default.__name__) if is_named else default


def _command_lines():
    import typer

    from tensortach.cli import app

    group = typer.main.get_command(app)
    for name, command in {"": group, **dict(sorted(group.commands.items()))}.items():
        start = f"$ tensortach {name}".strip()
        yield start
        for words in sorted([*p.opts, *p.secondary_opts] for p in command.params):
            yield f"{start} {', '.join(words)}"


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in surface()))
