"""Saves a benchmark's result as JSON, loads it, and runs it again."""

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, check_writable, open_regular, size_of, write_atomically
from tensortach.compat.sparseml.results import BenchmarkInfo
from tensortach.compat.sparseml.runtime_runner import RuntimeBenchmarkRunner

_MAX_BYTES = 2**30


def save_benchmark_results(
    model: Any,
    data: Any,
    batch_size: int,
    iterations: int,
    warmup_iterations: int,
    framework: str | None = None,
    provider: str | None = None,
    device: str | None = None,
    save_path: StrPath | None = None,
    framework_args: Mapping[str, Any] | None = None,
    show_progress: bool = False,
) -> BenchmarkInfo:
    """Run a benchmark, and write its JSON to `save_path`, or else to stdout."""
    runner = RuntimeBenchmarkRunner(
        model,
        batch_size,
        iterations,
        warmup_iterations,
        framework,
        provider,
        device,
        framework_args,
    )
    if save_path:
        paths = [given for given in (runner.model, data) if isinstance(given, str | os.PathLike)]
        check_writable(save_path, paths)
    # What a user's model prints must not mix with the result.
    with contextlib.redirect_stdout(sys.stdout if save_path else sys.stderr):
        result = runner.run(data, show_progress=show_progress)
    info = BenchmarkInfo(
        framework=runner.framework,
        package_versions=runner.package_versions,
        benchmark=result,
        config=runner.benchmark_config,
    )
    text = info.json(indent=2) + "\n"
    if save_path:
        write_atomically(save_path, text.encode())
    else:
        sys.stdout.write(text)
    return info


def load_benchmark_info(load: StrPath) -> BenchmarkInfo:
    """Load a result from a JSON file, or from JSON text. Unknown keys are ignored."""
    if not (load and isinstance(load, str | os.PathLike)):
        raise InputError(f"load must be a file's path or JSON text, not {load!r:.50}")
    name = os.fspath(load)
    text: str | bytes = name.lstrip("\ufeff \t\r\n")
    if text[:1] in ("{", "[") and not os.path.exists(name):  # noqa: PTH110
        name = "the JSON text in load"
    else:
        text = _read(name)
    try:
        # Given bytes, json tells UTF-8 from UTF-16, with or without a byte-order mark.
        return BenchmarkInfo.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format_version",) and first["type"] == "less_than_equal":
            raise InputError(
                f"{name} has version {first['input']}, from a later tensortach: upgrade it"
            ) from error
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(f"{name} is not a benchmark's result: {place}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is cut off, or is not JSON: {one_line(error)}") from error


def load_and_run_benchmark(
    model: Any, data: Any, load: StrPath, save_path: StrPath | None = None
) -> BenchmarkInfo:
    """Run `model` on `data` with the framework and configuration of an earlier result."""
    info = load_benchmark_info(load)
    config = info.config
    return save_benchmark_results(
        model,
        data,
        config.batch_size,
        config.iterations,
        config.warmup_iterations,
        info.framework,
        config.inference_provider.name,
        config.device,
        save_path,
        config.framework_args,
    )


def _read(name: str) -> bytes:
    try:
        with open_regular(name) as stream:
            if size_of(stream) > _MAX_BYTES:
                raise OSError(f"it is larger than {_MAX_BYTES >> 30} GiB")
            return stream.read()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name[:200]}: {cause}") from error
