"""Chooses the candidates of a race, and registers users' runtimes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tensortach.base.checks import one_of
from tensortach.base.errors import InputError, MissingExtraError, UnsupportedModelError
from tensortach.base.optional import install_hint, is_installed
from tensortach.base.text import counted
from tensortach.models import python_files
from tensortach.models.model import ModelFormat
from tensortach.runtimes import RUNTIMES, Runtime
from tensortach.runtimes.adapter import DEVICES, PRECISIONS
from tensortach.runtimes.callables import Loader, RegisteredSession

NATIVE_RUNTIME: dict[ModelFormat, str] = {
    "mlp": "tensortach",
    "graph": "tensortach",
    "nn": "tensortach",
    "onnx": "onnxruntime",
    "torch": "torch",
    "callable": "python",
}
# Users could take the names of PyTorch's variants before those were built in.
_BUILT_IN = frozenset(name for name in RUNTIMES if not name.startswith("torch."))


@dataclass(frozen=True)
class Candidate:
    """A runtime at a precision. `model` and `threads` are set where a race has several."""

    runtime: Runtime
    precision: str
    model: str = ""
    threads: int | None = None

    @property
    def name(self) -> str:
        name = f"{self.runtime.name} {self.precision}"
        name += f", {counted(self.threads, 'thread')}" if self.threads else ""
        return f"{self.model}: {name}" if self.model else name

    def check_available(self, device: str = "cpu") -> None:
        name, offered = self.runtime.name, self.runtime.precisions_on(device)
        if not offered:
            lack = "has no CUDA backend" if device == "cuda" else "needs --device cuda"
            raise UnsupportedModelError(f"{name} {lack}")
        if self.precision not in offered:
            raise UnsupportedModelError(f"{name} races only at {', '.join(offered)} on {device}")
        for package in self.runtime.packages:
            if not is_installed(package):
                raise MissingExtraError(install_hint(package))


def register_runtime(
    name: str,
    load: Loader,
    *,
    precisions: Iterable[str] = ("float32",),
    devices: Iterable[str] = ("cpu",),
) -> None:
    """Add a runtime of your own to every later race. A second call with a name replaces the first.

    `load(path, precision=, threads=, device=)` gets an ONNX file's path. It returns the function
    to time, which takes a dict of arrays by input name and gives an array or a list of them.
    """
    if not isinstance(name, str) or name.split() != [name] or name in _BUILT_IN:
        raise InputError(f"a runtime's name is one word, and not a built-in one: not {name!r}")
    RUNTIMES[name] = _users_runtime(name, load, precisions, devices)


def choose_candidates(
    runtimes: Iterable[str] | None,
    precisions: Iterable[str] | None,
    device: str = "cpu",
    native_format: ModelFormat = "onnx",
) -> list[Candidate]:
    """Returns the candidates. A named runtime that lacks the precisions gets one, to skip."""
    chosen = _default_runtimes(device, native_format) if runtimes is None else _named(runtimes)
    wanted = PRECISIONS if precisions is None else _known(precisions, PRECISIONS, "precision")
    candidates = []
    for runtime in chosen:
        opt_in = runtime.opt_in if precisions is None and device == "cpu" else ()
        offered = [p for p in wanted if p in runtime.precisions_on(device) and p not in opt_in]
        if not offered and (runtimes is not None or not runtime.precisions_on(device)):
            offered = [wanted[0]]
        candidates += [Candidate(runtime, precision) for precision in offered]
    return candidates


def _default_runtimes(device: str, native_format: ModelFormat) -> list[Runtime]:
    own = RUNTIMES[NATIVE_RUNTIME[native_format]]
    if native_format in ("callable", "graph"):
        return [own]
    return [
        runtime
        for runtime in RUNTIMES.values()
        if runtime is own or (runtime.races_by_default and runtime.precisions_on(device))
    ]


def _named(runtimes: Iterable[str]) -> list[Runtime]:
    names = [runtimes] if isinstance(runtimes, str) else list(runtimes)
    files = [name for name in names if isinstance(name, str) and python_files.names_attribute(name)]
    known = _known(names, [*RUNTIMES, *files], "runtime")
    labels = Counter(name.rpartition(":")[2] for name in known)

    def from_file(name: str) -> Runtime:
        # Results go by name, so loaders of one name are told apart by their files.
        label = name.rpartition(":")[2]
        label = name if labels[label] > 1 and label not in _BUILT_IN else label
        return _users_runtime(label, python_files.load_attribute(name), ["float32"], DEVICES)

    return [from_file(name) if name in files else RUNTIMES[name] for name in known]


def _users_runtime(
    name: str, load: Loader, precisions: Iterable[str], devices: Iterable[str]
) -> Runtime:
    if not callable(load):
        raise InputError(f"the loader of {name} must be a function, not {type(load).__name__}")
    if name in _BUILT_IN:
        raise InputError(f"{name} is a built-in runtime: give yours another name")
    offered = tuple(_known(precisions, PRECISIONS, "precision"))
    places = _known(devices, DEVICES, "device")
    on_cpu, on_gpu = (offered if device in places else () for device in DEVICES)
    session = partial(RegisteredSession, load)
    return Runtime(name, ("onnx",), on_cpu, (), session, cuda_precisions=on_gpu)


def _known(given: Iterable[str], choices: Sequence[str], kind: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not names:
        raise InputError(f"no {kind} was given: choose from {', '.join(choices)}")
    return list(dict.fromkeys(one_of(kind, name, choices) for name in names))
