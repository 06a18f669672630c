"""The verdicts of `tensortach compare`, and how they are shown."""

import json
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from regression_helpers import suite
from report_samples import printed
from tensortach.report.comparison import print_comparison, to_markdown
from tensortach.results import statistics, storage
from tensortach.results.change_in_separate_runs import compare, judge
from tensortach.results.comparison import verdict_of
from tensortach.results.measurement import add_timings
from tensortach.results.timing import Timing


def changes(base, new, threshold=0.05):
    return {row["name"]: row for row in compare(base, new, ("a", "b"), threshold)["benchmarks"]}


@pytest.fixture
def compared(exit_status, capsys):
    def run(base, new, *options):
        storage.save(base, "a.json")
        storage.save(new, "b.json")
        return exit_status("compare", "a.json", "b.json", *options), capsys.readouterr().out

    return run


@pytest.mark.parametrize("pace", [1, None])
@pytest.mark.parametrize("processes", [1, 3, 8])
def test_tight_samples_at_10_and_13_ms(compared, processes, pace):
    base, new = (suite({"x": t}, processes=processes, pace=pace) for t in (0.010, 0.013))
    assert compared(base, new, "--threshold", "10")[0] == 1
    assert compared(base, new, "--threshold", "50%", "--strict")[0] == 0
    status, out = compared(new, base, "--json")
    document = json.loads(out)
    (row,) = document["benchmarks"]
    assert (status, row["verdict"], row["ratio"]) == (0, "faster", pytest.approx(10 / 13))
    assert (document["format"], document["version"]) == ("tensortach.comparison", 1)
    assert document["threshold"] == 0.05
    if processes == 1:
        assert row["low"] is row["high"] is document["confidence"] is None
        assert "give no interval" in document["notes"][0]
    else:
        assert row["low"] < 10 / 13 < row["high"]


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.06, 1.2, "slower"),
        (1.04, 1.2, "inconclusive"),
        (0.96, 1.04, "same"),
        (0.9, 1.0, "inconclusive"),
        (0.8, 0.95, "faster"),
        (None, None, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert verdict_of(low, high, 0.05) == verdict


def test_the_interval_is_welchs_with_whole_degrees():
    ours, base = [1.31, 1.2, 1.42, 1.25], [1.0, 1.02, 0.97, 1.01, 0.99, 1.05]
    test = stats.ttest_ind(np.log(ours), np.log(base), equal_var=False)
    centre = np.log(ours).mean() - np.log(base).mean()
    margin = stats.t.ppf(0.9995, int(test.df)) * centre / test.statistic
    expected = np.exp([centre, centre - margin, centre + margin])
    np.testing.assert_allclose(statistics.unpaired_ratio(ours, base, 0.999), expected, rtol=1e-4)


def test_two_processes_that_disagree_give_no_verdict(compared):
    base, new = (suite({str(at): 0.01 for at in range(50)}, processes=2) for _ in range(2))
    add_timings(new["measurements"][0], [[[1e-6]], [[100.0]]])
    assert compared(base, new)[0] == compared(base, new, "--json")[0] == 0
    assert changes(base, new)["0"]["verdict"] == "inconclusive"


def test_heats_within_the_calling_process_give_no_interval():
    base, new = suite({"x": 0.010}), suite({"x": 0.013})
    new["measurements"][0]["in_process"] = True
    assert changes(base, new)["x"]["low"] is None


@pytest.mark.parametrize(
    ("seconds", "pace", "verdict"),
    [
        (0.013, 1.3, "inconclusive"),
        (0.013, 1.15, "inconclusive"),
        (0.013, 1.03, "slower"),
        (0.013, 0.8, "slower"),
        (0.060, 1.3, "slower"),
        (0.008, 0.8, "inconclusive"),
        (0.010, 0.8, "inconclusive"),
        (0.010, 1.02, "same"),
        (0.011, 1.0, "slower"),
    ],
)
def test_what_the_machines_speed_could_explain_is_inconclusive(compared, seconds, pace, verdict):
    base, new = suite({"x": 0.010}), suite({"x": seconds}, pace=pace)
    assert changes(base, new)["x"]["verdict"] == verdict
    if verdict == "inconclusive":
        status, out = compared(base, new)
        assert status == 0
        assert "the machine itself ran" in out
        assert "`tensortach gate`" in " ".join(out.split())
        assert compared(base, new, "--strict")[0] == 3


@pytest.mark.parametrize("processes", [1, 6])
def test_a_small_change_is_no_verdict_without_calibration(processes):
    base, new = (suite({"x": t}, processes=processes, pace=None) for t in (0.010, 0.011))
    assert changes(base, new)["x"]["verdict"] == "inconclusive"


def test_overlapping_samples_of_one_process_are_no_verdict():
    base, new = (suite({"x": 1}, processes=1) for _ in range(2))
    add_timings(base["measurements"][0], [[[6, 8, 10, 12, 14]]])
    add_timings(new["measurements"][0], [[[9, 11, 13, 15, 17]]])
    assert "overlap" in changes(base, new)["x"]["reason"]


def simulated_run(random, sensitivities, slowdown=1.0, processes=6):
    """The machine's speed differs by run and wanders within one, and a neighbour may wake."""
    level = random.normal(0, 0.1) + 0.4 * (random.random() < 0.2)
    machine = level + np.cumsum(random.normal(0, 0.01, processes))
    timings = {}
    for at, sensitivity in enumerate(sensitivities):
        luck, calibration_luck = random.normal(0, 0.015, (2, processes))
        times = np.exp(sensitivity * machine + luck) * (1 if at else slowdown)
        pace = np.exp(np.mean(machine + calibration_luck))
        timings[str(at)] = Timing("ok", None, times.mean(), [*times], (0, 1), pace, {})
    return timings


def share_of_alarms(seed, suites, slowdown=1.0, is_calibrated=True):
    """Of suites of ten benchmarks, each of which feels the machine up to twice as much."""
    random, alarms = np.random.default_rng(seed), 0
    for _ in range(suites):
        sensitivities = random.uniform(0, 2, 10)
        runs = [simulated_run(random, sensitivities, factor) for factor in (1, slowdown)]
        if not is_calibrated:
            runs = [{k: t._replace(calibration_s=1) for k, t in run.items()} for run in runs]
        judged = judge(*runs, 0.05)
        alarms += any(row["verdict"] == "slower" for row in judged[: 1 if slowdown > 1 else None])
    return alarms / suites


def test_drift_raises_a_false_alarm_in_under_1_percent_of_suites():
    assert share_of_alarms(1, 600) < 0.01
    assert share_of_alarms(1, 60, is_calibrated=False) > 0.15


def test_a_large_slowdown_is_caught_through_the_drift():
    assert share_of_alarms(2, 100, slowdown=2) > 0.8


def test_noisy_processes_raise_a_false_alarm_in_under_1_percent_of_suites():
    """Here the threshold is no protection: the intervals alone must hold for the whole suite."""
    random = np.random.default_rng(3)

    def run():
        times = np.exp(random.normal(0, 0.2, (20, 6)))
        return {str(at): Timing("ok", None, 1, [*t], (0, 1), 1, {}) for at, t in enumerate(times)}

    alarms = [any(r["verdict"] == "slower" for r in judge(run(), run(), 0.05)) for _ in range(400)]
    assert np.mean(alarms) < 0.01


def test_another_cpu_is_not_comparable_and_the_figures_are_shown(compared):
    base, new = suite({"x": 0.010}), suite({"x": 0.013}, cpu="Test CPU 2")
    status, out = compared(base, new)
    assert status == 0
    assert "x 10.0 ms 13.0 ms 1.30x not comparable" in " ".join(out.split())
    assert "cpu differs: Test CPU 1, then Test CPU 2" in out
    assert compared(base, new, "--strict")[0] == 3


def test_other_threads_are_not_comparable_and_other_software_is_noted():
    base, new = suite({"x": 1, "y": 1}), suite({"x": 1, "y": 2}, numpy="2.1.0")
    base["measurements"][0]["threads"], new["measurements"][0]["threads"] = 1, 4
    found = compare(base, new, ("a", "b"), 0.05)
    assert [row["verdict"] for row in found["benchmarks"]] == ["not comparable", "slower"]
    assert found["benchmarks"][0]["reason"] == "threads differs: 1, then 4"
    assert found["notes"] == ["Also, numpy differs: 2.0.0, then 2.1.0."]


@pytest.mark.parametrize(
    ("base", "new", "verdicts", "status"),
    [
        ({"x": 1}, {}, ["missing"], 1),
        ({"x": 1}, {"y": 1}, ["missing", "new"], 1),
        ({"x": 1}, {"x": "failed"}, ["missing"], 1),
        ({"x": 1}, {"x": "skipped"}, ["missing"], 1),
        ({"x": "failed"}, {"x": "failed"}, ["not comparable"], 3),
        ({}, {"x": "failed"}, ["missing"], 1),
        ({"x": "failed"}, {"x": 1}, ["new"], 0),
        ({"x": "skipped"}, {"x": "skipped"}, [], 0),
    ],
)
def test_benchmarks_that_come_go_or_fail(compared, base, new, verdicts, status):
    runs = (suite({"kept": 1} | side) for side in (base, new))
    found, out = compared(*runs, "--json", "--strict")
    assert [row["verdict"] for row in json.loads(out)["benchmarks"]] == ["same", *verdicts]
    assert found == status


def test_a_regression_outranks_a_lacking_verdict_and_nothing_timed_is_no_verdict(compared):
    assert compared(suite({"x": 1, "y": 1}), suite({"x": 2, "y": 1.05}), "--strict")[0] == 1
    assert compared(suite({"x": "skipped"}), suite({"x": "skipped"}), "--strict")[0] == 3


NAMES = [
    "test_a[bold red]x[/]",
    "a|b\\|c `d` *e* _f_ __g__ ~~h~~ $i$ &amp;",
    "<img src=x onerror=alert(1)> ![x](http://example.invalid) <http://example.invalid>",
    "\u65e5\u672c\u8a9e:smile:" + "long" * 40,
]


def shown(comparison, **options):
    return printed(print_comparison, comparison, **options)


def test_the_table_fits_80_columns_with_whole_figures_and_names_as_text():
    names = [*NAMES, "two\nlines \x1b[2J \x9b \u202e \udcff"]
    base, new = suite(dict.fromkeys(names, 1e-5)), suite(dict.fromkeys(names, 12.0), cpu="\x1b]0;")
    out = shown(compare(base, new, ("[red]", "b"), 0.05), unit="us")
    assert max(map(len, out.splitlines())) <= 80
    assert all(line.isprintable() for line in out.splitlines())
    assert out.count("10.0 us 12000000 us") == out.count("not comparable") - 1 == len(names)
    assert all(text in out for text in (NAMES[0], "Base: [red]", r"two\nlines \x1b[2J"))


def test_names_stay_text_in_markdown():
    new = suite(dict.fromkeys(NAMES, "failed"))
    for row in new["measurements"]:
        row["reason"] = row["name"]
    text = to_markdown(compare(suite(dict.fromkeys(NAMES, 1)), new, (NAMES[2], "b"), 0.05))
    parser = MarkdownIt().enable(["table", "strikethrough"])
    inline = [token.children for token in parser.parse(text) if token.children]
    kinds = {token.type for tokens in inline for token in tokens}
    assert kinds == {"text", "strong_open", "strong_close"}
    cells = {"".join(token.content for token in tokens) for tokens in inline}
    assert cells >= {*NAMES, *(f"it fails: {name}" for name in NAMES)}


def test_markdown_mentions_nobody(compared):
    status, out = compared(suite({"@team #12": 1}), suite({"@team #12": 2}), "--markdown")
    assert (status, "@team" in out, "#12" in out) == (1, False, False)
    assert "| 1.00 s | 2.00 s | 2.00x (1.99-2.01) | **slower** |" in out


def test_regions_that_grew_are_named():
    found = compare(suite({"x": 1}), suite({"x": 2}), ("a", "b"), 0.05)
    found["benchmarks"][0]["regions"] = [{"name": "loss", "base_s": 0.001, "new_s": 0.003}]
    for text in (shown(found), to_markdown(found)):
        assert "regions that grew: loss (1.00 ms to 3.00 ms)" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.json", "Missing argument"),
        ("a.json gone.json", "'gone.json' is no file"),
        ("a.json .", "a folder, not a file"),
        ("HEAD a.json", "not in a git repository"),
        ("a.json a.json --threshold -1", "--threshold takes a percentage"),
        ("a.json a.json --threshold nan", "--threshold takes a percentage"),
        ("a.json a.json --unit h", "--unit takes"),
        ("a.json a.json --json --markdown", "not both"),
        ("a.json compared.json", "'tensortach.comparison', which is not that of a run"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(exit_status, capsys, arguments, cause):
    storage.save(record := suite({"x": 1}), "a.json")
    storage.save(compare(record, record, ("a", "b"), 0.05), Path("compared.json"))
    assert exit_status("compare", *arguments.split()) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert cause in error


def test_the_times_agree_with_their_ratio_when_processes_differ():
    base, new = suite({"x": 1}), suite({"x": 1})
    add_timings(new["measurements"][0], [[[seconds] * 3] for seconds in (1, 1, 1, 1, 8, 8)])
    row = changes(base, new)["x"]
    assert (row["ratio"], row["new_s"] / row["base_s"]) == pytest.approx((2, 2), rel=1e-3)


def test_what_the_new_runs_filter_left_out_is_no_regression():
    base, new = suite({"sort": 1, "sort_gone": 1, "parse": 1}), suite({"sort": 1})
    new["suite"]["filter"] = "sort"
    found = [row["verdict"] for row in changes(base, new).values()]
    assert found == ["same", "missing", "not comparable"]
