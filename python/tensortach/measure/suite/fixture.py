"""The `benchmark` fixture of pytest-benchmark, served by our own loop."""

import contextlib
import inspect
import pkgutil
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import pytest

from tensortach.measure.suite.turns import Turns


class FixtureAlreadyUsed(Exception):
    pass


class Stats:
    """For a test that looks at its own timings: `stats["mean"]`, or `stats.stats.mean`."""

    iterations = 1

    def __init__(self, samples_s: list[float]) -> None:
        self.stats, self.data, self.sorted_data = self, samples_s, sorted(samples_s)
        self.rounds, self.total = len(samples_s), sum(samples_s)
        self.min, self.max = min(samples_s), max(samples_s)
        self.mean, self.median = statistics.fmean(samples_s), statistics.median(samples_s)
        self.ops = 1 / self.mean if self.mean else 0.0
        self.stddev = statistics.stdev(samples_s) if self.rounds > 1 else 0.0
        self.q1, self.q3 = (self.sorted_data[self.rounds * quarter // 4] for quarter in (1, 3))
        self.iqr = self.q3 - self.q1
        inside = [s for s in samples_s if self.q1 - 1.5 * self.iqr <= s <= self.q3 + 1.5 * self.iqr]
        self.ld15iqr, self.hd15iqr = min(inside), max(inside)
        self.iqr_outliers = self.rounds - len(inside)
        self.stddev_outliers = sum(abs(s - self.mean) > self.stddev for s in samples_s)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def get(self, key: str, default: object = None) -> Any:
        return getattr(self, key, default)


class BenchmarkFixture:
    """Counts of rounds and iterations are the schedule's to choose, so the test's are not used."""

    enabled = True
    disabled = skipped = has_error = False

    def __init__(self, item: pytest.Item, turns: Turns, patches: pytest.MonkeyPatch) -> None:
        marker, callspec = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.param, self.params = callspec and callspec.id, callspec and callspec.params
        self.group = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[Any, Any] = {}
        self.stats: Stats | None = None
        self._turns, self._patches = turns, patches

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
        """Returns what the first call returned."""
        if self._turns.has_begun:
            raise FixtureAlreadyUsed("the benchmark fixture can be used only once in a test")

        @contextlib.contextmanager
        def prepared() -> Iterator[Callable[[], Any]]:
            made = setup() if setup else None
            if made and (args or kwargs):
                raise TypeError("give `args` and `kwargs`, or let `setup` return them, not both")
            positional, named = made or (args, kwargs or {})
            yield partial(target, *positional, **named)
            if teardown:
                teardown(*positional, **named)

        if setup or teardown:
            result = self._turns.serve_prepared(prepared)
        else:
            result = self._turns.serve(partial(target, *args, **(kwargs or {})))
        self.stats = Stats(self._turns.samples_s)
        return result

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
            return call() if self._turns.has_begun else self(call)

        is_bound = isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
        takes_no_self = is_bound and inspect.isclass(owner)
        self._patches.setattr(owner, name, staticmethod(woven) if takes_no_self else woven)

    patch = weave
