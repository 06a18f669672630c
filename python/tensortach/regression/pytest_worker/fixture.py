"""The `benchmark` fixture of pytest-benchmark, on our own timing loop."""

import contextlib
import inspect
import pkgutil
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import pytest

from tensortach.measure.asynchronous import finish_first_call, running_loop
from tensortach.regression.pytest_worker.timing_server import TimingServer

_LABELS = ("group", "name", "fullname", "params", "param", "extra_info", "options")


class FixtureAlreadyUsed(Exception):
    pass


class Stats:
    """The figures of this process's timings, under pytest-benchmark's names."""

    def __init__(self, times_s: list[float]) -> None:
        self.data, self.sorted_data = times_s, sorted(times_s)
        self.rounds, self.total = len(times_s), sum(times_s)
        self.min, self.max = min(times_s), max(times_s)
        self.mean, self.median = statistics.fmean(times_s), statistics.median(times_s)
        self.ops = 1 / self.mean if self.mean else 0.0
        self.stddev = statistics.stdev(times_s) if self.rounds > 1 else 0.0
        self.q1, self.q3 = (self.sorted_data[self.rounds * quarter // 4] for quarter in (1, 3))
        self.iqr = self.q3 - self.q1
        inside = [s for s in times_s if self.q1 - 1.5 * self.iqr <= s <= self.q3 + 1.5 * self.iqr]
        self.ld15iqr, self.hd15iqr = min(inside), max(inside)
        self.iqr_outliers = self.rounds - len(inside)
        self.stddev_outliers = sum(abs(s - self.mean) > self.stddev for s in times_s)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"
        self.fields = tuple(name for name in vars(self) if not name.endswith("data"))

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields}


class Metadata:
    """`benchmark.stats`. A figure is read as `stats["mean"]`, or as `stats.stats.mean`."""

    iterations = 1

    def __init__(self, fixture: "BenchmarkFixture", stats: Stats) -> None:
        self.fixture, self.stats = fixture, stats

    def __getattr__(self, name: str) -> Any:
        if name in ("fixture", "stats"):  # While it is being copied.
            raise AttributeError(name)
        return getattr(self.stats if hasattr(self.stats, name) else self.fixture, name)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def get(self, key: str, default: object = None) -> Any:
        return getattr(self, key, default)

    def as_dict(
        self,
        include_data: bool = True,
        flat: bool = False,
        stats: bool = True,
        cprofile: Any = None,
    ) -> dict[str, Any]:
        labels = {name: self[name] for name in _LABELS}
        figures = self.stats.as_dict() | {"iterations": self.iterations}
        if include_data:
            figures["data"] = self.stats.data
        return labels | (figures if flat else {"stats": figures}) if stats else labels


class BenchmarkFixture:
    """The schedule chooses how many calls to make, so a test's counts of rounds are not used."""

    enabled = True
    disabled = skipped = has_error = False
    cprofile_stats = None

    def __init__(
        self, item: pytest.Item, server: TimingServer, patches: pytest.MonkeyPatch
    ) -> None:
        marker, callspec = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.param, self.params = callspec and callspec.id, callspec and callspec.params
        self.group = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[Any, Any] = {}
        self.options: dict[str, Any] = {}
        self.stats: Metadata | None = None
        self._server, self._patches = server, patches

    def __call__(
        self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return self.pedantic(function_to_benchmark, args, kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Time `target`, and return the value of its first call."""
        if self._server.has_begun:
            raise FixtureAlreadyUsed("the benchmark fixture can be used only once in a test")

        function: Callable[..., Any]

        def first_call(*positional: Any, **named: Any) -> Any:
            nonlocal function
            result = target(*positional, **named)
            value, function = finish_first_call(result, target)
            if inspect.isawaitable(result) and (loop := running_loop()):
                # An async test awaits what `benchmark` returns.
                (future := loop.create_future()).set_result(value)
                return future
            return value

        @contextlib.contextmanager
        def prepared() -> Iterator[Callable[[], Any]]:
            made = finish_first_call(setup(), setup)[0] if setup else None
            if made and (args or kwargs):
                raise TypeError("give `args` and `kwargs`, or let `setup` return them, not both")
            positional, named = made or (args, kwargs or {})
            yield partial(function, *positional, **named)
            if teardown:
                finish_first_call(teardown(*positional, **named), teardown)

        function = first_call
        value = self._server.check_and_serve(prepared, has_set_up=bool(setup or teardown))
        self.stats = Metadata(self, Stats(self._server.times_s))
        return value

    def weave(self, target: Any, **options: object) -> None:
        """Time a function or method, or the one that a dotted name gives, when it is called."""
        if isinstance(target, str):
            where, _, name = target.rpartition(".")
            owner = pkgutil.resolve_name(where)
        elif inspect.ismethod(target):
            owner, name = target.__self__, target.__name__
        else:
            where, _, name = target.__qualname__.rpartition(".")
            owner = pkgutil.resolve_name(f"{target.__module__}:{where}")
        original = getattr(owner, name)

        @wraps(original)
        def woven(*args: Any, **kwargs: Any) -> Any:
            call = partial(original, *args, **kwargs)
            return call() if self._server.has_begun else self(call)

        is_bound = isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
        takes_no_self = is_bound and inspect.isclass(owner)
        self._patches.setattr(owner, name, staticmethod(woven) if takes_no_self else woven)

    patch = weave
