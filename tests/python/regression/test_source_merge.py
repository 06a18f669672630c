"""Which parts of a changed benchmark file the base keeps, and which benchmarks that affects."""

import pytest

from tensortach.regression.source_merge import ALL, merge

BASE = """
import pytest
from math import floor as rounded
COST, SIZE = 1, 1
ROWS = 1

def work(ROWS): return rounded(COST * ROWS * 1.5 / 1.5)
quick = lambda: 1
class Model:
    def run(self): return 1

@pytest.fixture
def rows(): return ROWS

def bench_work(): return work(ROWS)
def bench_others(): return quick() * Model().run()

class TestGroup:
    def helper(self): return 1
    def test_method(self): return self.helper()
"""
TESTS = {"bench_work", "bench_others", "bench_added", "TestGroup", "test_method"}


def results(source):
    names = {}
    exec(source, names)
    return names["bench_work"]() * names["bench_others"]() * names["TestGroup"]().test_method()


@pytest.mark.parametrize(
    ("old", "new", "own"),
    [
        ("rounded(COST", "20 * rounded(COST", ["work"]),
        ("COST, SIZE = 1, 1", "COST, SIZE = 20, 1", ["COST", "SIZE"]),
        ("lambda: 1", "lambda: 20", ["quick"]),
        ("def run(self): return 1", "def run(self): return 20", ["run"]),
        ("def helper(self): return 1", "def helper(self): return 20", ["helper"]),
        ("from math import floor as rounded", "def rounded(x): return 20", ["rounded"]),
    ],
)
def test_the_base_keeps_its_code_under_test(old, new, own):
    changed = BASE.replace(old, new)
    merged = merge(BASE.encode(), changed.encode(), TESTS)
    assert (results(changed), results(merged.source)) == (20, 1)
    assert (merged.own, merged.edited) == (own, set())


@pytest.mark.parametrize(
    ("old", "new", "result", "edited"),
    [
        ("ROWS = 1", "ROWS = 20", 20, {ALL}),
        ("return ROWS", "return 20", 1, {ALL}),
        ("return work(ROWS)", "return work(20)", 20, {"bench_work"}),
        ("return self.helper()", "return 20", 20, {"test_method"}),
        ("class TestGroup", "Model.run = lambda self: 20\nclass TestGroup", 20, {ALL}),
        ("class TestGroup", "def bench_added(): pass\nclass TestGroup", 1, set()),
        ("import pytest", '"""A docstring."""\nimport os, pytest  # A comment.', 1, set()),
    ],
)
def test_the_base_gets_the_new_benchmarks(old, new, result, edited):
    merged = merge(BASE.encode(), BASE.replace(old, new).encode(), TESTS)
    assert (results(merged.source), merged.own, merged.edited) == (result, [], edited)


def test_a_file_that_does_not_parse_is_shared_as_it_is():
    assert merge(BASE.encode(), b"def (:", TESTS) == (b"def (:", [], {ALL})
