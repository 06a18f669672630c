"""The options that `race` and `loadtest` share: the models, their data, candidates and limits."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from tensortach.base.errors import InputError
from tensortach.base.files import expanded
from tensortach.cli import model_options as options
from tensortach.cli.flags import argument, if_given, option, several, split, switch, whole_number

RaceArguments = dict[str, Any]
"""Keyword arguments for the Python functions `race` and `loadtest`."""


def with_race_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options to a command, whose first parameter gets them as `RaceArguments`.

    In the help they come after the command's own options, and before those for its output.
    """
    shared = inspect.signature(_parsed).parameters
    _, *own = inspect.signature(command).parameters.values()
    at = [parameter.name for parameter in own].index("as_json")
    parameters = [*own[:at], *shared.values(), *own[at:]]

    def run(**given: Any) -> None:
        command(_parsed(**{name: given.pop(name) for name in shared}), **given)

    run.__doc__, run.__annotations__ = command.__doc__, {p.name: p.annotation for p in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def files_named(arguments: RaceArguments) -> list[str | None]:
    """Returns what may be the path of an input, which no output may replace."""
    others = (arguments[name] for name in ("data", "labels", "tokenizer", "metric"))
    return [*(arguments["model"] or ()), *others, *(arguments["runtimes"] or ())]


def _parsed(
    model: Annotated[
        list[str] | None,
        argument(
            "MODEL...",
            f"{options.MODEL_HELP} Several race against the first. Default: a random MLP.",
        ),
    ] = None,
    batch_size: Annotated[
        list[str] | None, several("--batch-size", "N", "Samples per call", "1")
    ] = None,
    threads: Annotated[
        list[str] | None, option("N", "Threads for each runtime; 1,2 races both. Default: 1.")
    ] = None,
    runtime: Annotated[
        list[str] | None, several("--runtime", "NAME", options.RUNTIME_HELP, "all that apply")
    ] = None,
    precision: Annotated[
        list[str] | None, several("--precision", "NAME", options.PRECISION_HELP, "all")
    ] = None,
    device: options.Device = "cpu",
    shape: options.Shapes = None,
    value: options.Values = None,
    state: options.State = None,
    pooling: options.Pooling = None,
    data: options.Data = None,
    tokenizer: options.Tokenizer = None,
    labels: Annotated[
        str | None,
        option(
            "WHERE",
            "True classes, for accuracy: a file; the name of a column or array of the "
            "data; or first or last, for that column.",
        ),
    ] = None,
    max_error: Annotated[
        str | None, option("SHARE", "The budget for relative error, such as 1%.")
    ] = None,
    task: Annotated[
        str | None,
        option("NAME", "classification, regression or embedding: how outputs are judged."),
    ] = None,
    judged: Annotated[
        list[str] | None, option("OUT", "Judge only this output; repeatable.", "--output")
    ] = None,
    metric: Annotated[
        str | None, option("FILE.py:NAME", "A function from outputs and labels to a score.")
    ] = None,
    max_drop: Annotated[
        str | None, option("AMOUNT", "How far the score, or else accuracy, may fall.")
    ] = None,
    max_abs_error: Annotated[
        float | None, option("AMOUNT", "The limit on the largest error of any value.")
    ] = None,
    min_agreement: Annotated[
        str | None, option("SHARE", "The limit on top-1 agreement. Default: 99%.")
    ] = None,
    min_cosine: Annotated[
        float | None, option("NUMBER", "The limit on embeddings' mean cosine. Default: 0.98.")
    ] = None,
    min_overlap: Annotated[
        str | None, option("SHARE", "The limit on embeddings' neighbor overlap. Default: 85%.")
    ] = None,
    check_all: Annotated[
        bool, switch("--check-all", "Check outputs on every sample, however long it takes.")
    ] = False,
    quick: Annotated[bool, switch("--quick", "Give a rough answer sooner.")] = False,
    export: Annotated[
        str | None, option("DIR", "Write the recommended candidate, and a script for it.")
    ] = None,
) -> RaceArguments:
    from tensortach.results.units import parse_share

    sizes = [whole_number(text, "--batch-size") for text in split(batch_size)]
    runtimes = [name for text in runtime or () for name in _split_runtimes(text)]
    return {
        "model": model or None,
        "data": data,
        "batch_sizes": sizes or (1,),
        "threads": [whole_number(text, "--threads") for text in split(threads)] or 1,
        "runtimes": runtimes or None,
        "precisions": split(precision) or None,
        "device": device,
        "shapes": shape,
        "labels": labels,
        "values": options.parse_values(value),
        "state": options.parse_state(state),
        "pooling": pooling,
        "tokenizer": tokenizer,
        "max_error": if_given(parse_share, max_error, "--max-error"),
        "task": task,
        "outputs": judged,
        "metric": metric,
        "max_drop": None if max_drop is None else _amount(max_drop),
        "max_abs_error": max_abs_error,
        "min_agreement": if_given(parse_share, min_agreement, "--min-agreement"),
        "min_cosine": min_cosine,
        "min_overlap": if_given(parse_share, min_overlap, "--min-overlap"),
        "check_all": check_all,
        "quick": quick,
        "export": export,
    }


def _amount(text: str) -> float:
    """Reads a drop in the score's own units, in which 1% is 0.01."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"--max-drop takes a number, such as 0.01 or 1%, not {text!r}") from None


def _split_runtimes(text: str) -> list[str]:
    """Splits at commas, except those in the path of a loader's file that exists."""
    parts, names = text.split(","), []
    while parts:
        joined = (",".join(parts[:count]).strip() for count in range(1, len(parts) + 1))
        files = (
            name for name in joined if ":" in name and expanded(name.rpartition(":")[0]).is_file()
        )
        names.append(next(files, parts[0].strip()))
        del parts[: names[-1].count(",") + 1]
    return names
