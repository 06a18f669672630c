"""Reports: what each kind of file shows, names as text, sizes, bad input, and notebooks."""

import base64
import copy
import html
import json
import pickle
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import report_samples as samples
import tensortach as tt
from regression_helpers import MACHINE, commit, suite
from report_samples import HOSTILE, write
from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.base.text import printable
from tensortach.compat.sweep import sweep as _sweep
from tensortach.racing import operators
from tensortach.racing import race as _race
from tensortach.report import rendering
from tensortach.report.files import sections_of
from tensortach.report.operators import print_profile
from tensortach.report.page import Part, Section
from tensortach.report.sections.series import series_section
from tensortach.report.sections.trees import Peak
from tensortach.results import history

matplotlib = pytest.importorskip("matplotlib")

FILES = Path(__file__).parents[1] / "result_files"
DOCUMENTS = samples.documents()
OUR_TAGS = {
    *("html", "head", "meta", "link", "title", "style", "body"),
    *("div", "nav", "ol", "ul", "li", "a"),
    *("section", "h1", "h2", "p", "b", "i", "span", "figure", "figcaption", "img", "footer"),
    *("table", "thead", "tbody", "tr", "th", "td", "dl", "dt", "dd"),
    *("details", "summary", "script", "noscript"),
}


class Page(HTMLParser):
    """`charts` has each one's texts by its title, and `rows` each table row's cells."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts, self.rows, self.charts = set(), [], [], [], {}
        self.feed(source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.add(tag)
        self.links += [given[name] for name in ("src", "href") if name in given]
        if tag == "tr":
            self.rows.append([])
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(given["src"].partition(",")[2]))
            texts = [node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")]
            self.charts[given["alt"].removeprefix("Chart: ")] = texts

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "title", "script"):
            self.texts.append(data)
            if self.lasttag in ("td", "th"):
                self.rows[-1].append(data)


@pytest.fixture
def page(exit_status):
    def run(*arguments):
        assert exit_status("report", *map(str, arguments), "-o", "out/page.html") == 0
        return Page(Path("out/page.html").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def refusal(exit_status, capsys):
    def run(*arguments):
        assert exit_status(*arguments) == 2
        out, error = capsys.readouterr()
        assert (out, error.count("\n")) == ("", 1)
        return error

    return run


@pytest.mark.parametrize(
    ("name", "answer", "charts", "row"),
    [
        (
            "race.json",
            "At batch 1, ship tensortach int8: 2.00 us a call",
            {
                "Latency by batch size": {"1", "64", "100 us"},
                "Throughput by batch size": {"samples per second"},
                "Latency by candidate": {"onnxruntime int8 (rejected)", "57.0 us"},
                "Speed against output error": {"0%", "1%"},
                "Memory by candidate": {"torch float32", "5.72 MiB"},
            },
            ["openvino float32", "failed"],
        ),
        (
            "operators.json",
            "The most time goes to layer 0: 75% of 40.0 us, at 50% of the machine's measured peak.",
            {"Share of the time": {"75.0%", "25.0%"}, "Share of the measured peak": {"50%", "10%"}},
            ["layer 1", "25.0%", "10%", "10.0", "10.0 us"],
        ),
        (
            "regions.json",
            "The most time goes to kernel: 60% of 10.0 ms.",
            {"Share of the time": {"request", "30.0%"}},
            ["kernel", "60.0%", "not measured", "10.0", "6.00 ms", "1", *["6.00 ms"] * 4],
        ),
        (
            "program.json",
            "The most time goes to blur (train.py:12): 60%, or 1.20 s.",
            {
                "Memory over time": {"300 MiB", "400 ms"},
                "The lines that held the peak": {"train.py:27", "200 MiB"},
            },
            ["train.py:27", "200 MiB", "Net.forward"],
        ),
        (
            "memory.json",
            "Memory peaked at 200 MiB above the start, by the checkpoint train.",
            {"Memory by checkpoint": {"train", "90.0 MiB"}},
            ["free", "-2.00 MiB", "200 MiB"],
        ),
        (
            "suite.json",
            "Of 3 benchmarks, test_sort is the slowest, at 400 ms a call, and test_io the fastest",
            {"Time per call": {"test_parse", "10.0 ms"}},
            ["test_sort", "400 ms", "400 ms", "404 ms", "54"],
        ),
        (
            "comparison.json",
            "test_parse is slower, at 1.30x (1.29-1.31) the time.",
            {"New time over the base's": {"slower: 1.30x", "faster: 0.50x"}},
            ["test_parse", "10.1 ms", "13.1 ms", "1.30x (1.29-1.31)", "slower"],
        ),
        (
            "history.json",
            "Slower at 2abcdef: b.py::test_parse, 1.30x (1.29-1.31) against 1abcdef.",
            {"test_parse": {"0abcdef", "2abcdef"}, "test_sort": {"400 ms"}, "test_io": {"commit"}},
            ["2abcdef", "13.1 ms", "1.30x (1.29-1.31)", "slower"],
        ),
        (
            "sweep.csv",
            "The fastest inference is 16x32x4 int8, at a median of 3.12M samples a second.",
            {
                "Inference by model and precision": {"16x64x4 float32", "781k"},
                "Training time by batch size": {"128", "1 ms"},
                "Training throughput by batch size": {"1M"},
            },
            ["16x64x4", "int8", "128", "500 us", "640 ns", "1.56M", "1.50 MiB", "25.0%", "node64"],
        ),
    ],
    ids=list(DOCUMENTS),
)
def test_each_kind_of_file(page, exit_status, name, answer, charts, row):
    shown = page(write(name, DOCUMENTS[name]))
    assert shown.texts[1].startswith(answer)
    assert {title: charts[title] & {*texts} for title, texts in shown.charts.items()} == charts
    assert row in shown.rows
    assert exit_status("report", name, "-o", "page.md") == 0
    as_markdown = Page(MarkdownIt("commonmark").enable("table").render(Path("page.md").read_text()))
    assert as_markdown.texts[1].startswith(answer)
    assert " ".join(row) in as_markdown.text


def test_the_files_of_other_tools_and_of_the_interfaces(page):
    model = tt.MLP([4, 3])
    bench.save_benchmark_results(model, None, 2, 5, 0, save_path=Path.cwd() / "info.json")
    result = bench.benchmark(model, np.ones((8, 4), np.float32), num_runs=3, batch_size=8)
    others = [
        FILES / f"{name}.json" for name in ("google-aggregates", "pytest-samples", "suite-v1")
    ]
    backends = write("backends.json", {"Ort": (800.0, 1.25, 10.0, 0.1), "Torch": None})
    shown = page("info.json", write("result.json", result), backends, *others)
    assert "Ort takes 10.0 ms a call. 1 failed." in shown.texts
    assert "broken: failed: no such device" in shown.texts
    assert "8" in shown.charts["Throughput by batch size"]


def test_files_are_followed_in_the_order_given(page):
    files = [write(f"{at}.json", run) for at, run in enumerate(samples.suites())]
    shown = page(*files)
    assert shown.texts[0] == "Slower in 2.json: b.py::test_parse, 1.30x (1.29-1.31) against 1.json."
    assert shown.text.count("▲  slower") == 1
    assert "test_sort, 2.00x" in sections_of(files[::-1], 0.05)[0].answers[0]
    assert " 0 slower" in sections_of(files, 0.5)[0].answers[1]


@pytest.mark.parametrize(
    ("new", "answer", "note"),
    [
        (suite({"a": 0.01, "b": 0.01}), "Nothing got slower", ""),
        (suite({"a": 0.03, "b": 0.02}), "Slower in new: a, 3.00x", ""),
        (suite({"a": 0.01, "b": "failed"}), "new has no time for b.", "a reason"),
        (
            suite({"a": 0.01, "b": 0.01}) | {"machine": MACHINE | {"cpu": "Z80"}},
            "No slowdown",
            "Z80",
        ),
        (
            suite({"a": 0.01, "b": 0.01}) | {"created": "2001-01-01T00:00:00+00:00"},
            "Nothing",
            "new was measured before old",
        ),
    ],
)
def test_a_series_says_what_changed_and_why_it_cannot_tell(new, answer, note):
    section = series_section([("old", suite({"a": 0.01, "b": 0.01})), ("new", new)], 0.05)
    assert section.answers[0].startswith(answer)
    notes = " ".join(section.parts[1].notes)
    assert note in notes if note else not notes


def test_many_files_leave_their_series_its_charts(tmp_path):
    files = [write(tmp_path / f"{at}.json", DOCUMENTS["suite.json"]) for at in range(16)]
    sections = rendering._within_limits(sections_of(files, 0.05), rendering.MOST_CHARTS)
    assert [len(section.parts[0].charts) for section in sections] == [3] + [1] * 16


def test_a_long_list_of_contents_folds_all_but_the_first_and_the_bad_news():
    sections = [Section(f"<{at}>", ["a"], [], tone="bad" if at == 5 else "") for at in range(11)]
    shown, folded = (Page(part) for part in rendering.to_html(sections).split("<details>"))
    assert shown.links[1:] == ["#section-1", "#section-6"]
    assert (len(folded.links), shown.texts[1]) == (9, "<0>")
    assert "<details>" not in rendering.to_html(sections[:10])


def test_two_races_of_one_model_are_told_apart_and_their_notes_come_first(tmp_path):
    files = [write(tmp_path / name, DOCUMENTS["race.json"]) for name in "ab"]
    _, *races = sections_of(files, 0.05)
    assert [race.title for race in races] == [f"Race: digits.onnx, in {file}" for file in files]
    assert races[0].parts[0].notes == ["A note."]


def test_a_small_share_of_the_peak_is_not_nothing(tmp_path):
    (section,) = sections_of([write(tmp_path / "p", samples.operators_profile(peak=1e14))], 0.05)
    assert "at under 1% of the machine's measured peak" in section.answers[0]


@pytest.mark.parametrize(
    ("new", "answer", "tone"),
    [
        ({"a": 0.01, "b": 0.005}, "Nothing is slower, and 1 got faster.", "good"),
        ({"a": 0.01, "b": "failed"}, "The new run has no time for b.", "bad"),
        ({"a": 0.01, "b": 0.0105}, "No slowdown is shown, but 1 of 2 benchmarks cannot be", ""),
        ({"a": 0.02, "b": 0.03}, "2 benchmarks are slower, and most of all b, at 3.00x", "bad"),
    ],
)
def test_a_comparisons_answer_claims_no_more_than_its_verdicts(tmp_path, new, answer, tone):
    comparison = samples.compare(suite({"a": 0.01, "b": 0.01}), suite(new), ("x", "y"), 0.05)
    (section,) = sections_of([write(tmp_path / "c.json", comparison)], 0.05)
    assert (section.answers[0][: len(answer)], section.tone) == (answer, tone)


def test_names_stay_text(page, exit_status, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    files = [write(*pair) for pair in samples.documents(HOSTILE).items()]
    shown = page(*files)
    assert shown.tags <= OUR_TAGS
    assert "<script>x" not in Path("out/page.html").read_text(encoding="utf-8")
    assert all(link.startswith(("data:", "#section-")) for link in shown.links)
    assert matplotlib.rcParams["text.usetex"]
    assert exit_status("report", *files, "-o", "page.md") == 0
    source = Path("page.md").read_text(encoding="utf-8")
    as_markdown = Page(MarkdownIt("commonmark").enable("table").render(source))
    assert not as_markdown.tags & {"script", "img", "a", "em", "code"}
    for text in (shown.text, as_markdown.text):
        assert "\x1b" not in text
        for start in ("digits.onnx", "layer 0", "kernel", "train", "test_parse", "shop", "node32"):
            assert start + printable(HOSTILE) in text


@pytest.mark.parametrize("name", ["$\\frac{$", "$x^2$ <b>&", "_模型\x1b\ud800"])
def test_names_stay_text_in_a_chart(page, name):
    assert printable(name) in page(write("run.json", suite({name: 1.0}))).charts["Time per call"]


@pytest.mark.parametrize(
    "note", ["- a", "1. a", "2) a", "+ a", "---", "    a", "# a", "> a", "1.5 s"]
)
def test_a_name_starts_nothing_in_markdown(note):
    source = rendering.to_markdown([Section("", [], [Part(notes=[note])])])
    assert f"<ul>\n<li>{html.escape(note.strip())}</li>\n</ul>" in MarkdownIt().render(source)


def test_names_stay_text_in_a_profile_on_the_terminal():
    profile = samples.operators_profile(HOSTILE)
    out = samples.printed(print_profile, profile, width=400)
    assert out.count(printable(HOSTILE)) >= 4
    assert "\x1b" not in out


@pytest.mark.parametrize("shape", ["race", "suite"])
def test_100_000_samples_give_a_page_under_5_mb(page, shape):
    if shape == "race":
        record = samples.race_record(sizes=(1,), samples=5000)
    else:
        record = suite({"b": 1.0}, processes=2)
        record["measurements"] = [
            {"name": f"{number} {'<' * 300}", "samples_s": [[1e-3 * (number + 1)] * 80]}
            for number in range(1250)
        ]
    assert sum(len(part) for row in record["measurements"] for part in row["samples_s"]) == 100_000
    shown = page(write("large.json", record))
    assert Path("out/page.html").stat().st_size < 5_000_000
    assert ("Rows left out for size: 250." in shown.texts) == (shape == "suite")


def places_in(value, place=()):
    yield place
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places_in(value[key], (*place, key))


PLACES = [(name, place) for name in DOCUMENTS for place in places_in(DOCUMENTS[name]) if place]
ODD_VALUES = [None, 0, -1, 1e-320, 1e30, float("nan"), "", "x", [], {}, True]


def damaged(name, place, value):
    inner = document = copy.deepcopy(DOCUMENTS[name])
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    return json.dumps(document)


@settings(max_examples=150)
@given(st.sampled_from(PLACES), st.sampled_from(ODD_VALUES))
def test_a_damaged_file_gives_a_report_or_names_itself(tmp_path, where, value):
    path = write(tmp_path / "damaged.json", damaged(*where, value))
    try:
        text = rendering.to_markdown(sections_of([path], 0.05))
    except InputError as error:
        text = str(error)
    assert text.startswith(("## ", f"cannot read {path}: "))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hello", "its format is unknown"),
        ("{}", "its format is unknown"),
        ('{"format": "tensortach.run", "vers', "it is cut off"),
        ('{"traceEvents": []}', "it is a trace"),
        ('{"format": "tensortach.history", "version": 2}', "upgrade it"),
        ('{"format": "tensortach.comparison", "version": 2}', "upgrade it"),
        ('{"format": "tensortach.profile", "version": 1}', "not a whole profile"),
    ],
)
def test_a_file_that_is_no_record_leaves_the_old_page(refusal, content, cause):
    good, old = write("good.json", DOCUMENTS["suite.json"]), Path(write("page.html", "old"))
    line = refusal("report", good, write("bad.json", content), "-o", "page.html")
    assert re.match(f"tensortach: cannot read bad.json: .*{cause}", line)
    assert old.read_text() == "old"


def test_bad_arguments(refusal):
    good = write("good.html", DOCUMENTS["suite.json"])
    assert "No such file" in refusal("report", "absent.json", "-o", "page.md")
    assert "must end in .html or .md" in refusal("report", good, "-o", "other.json")
    assert "it is an input" in refusal("report", good, "-o", good)
    assert "up to 100 files" in refusal("report", *[good] * 101, "-o", "page.md")
    assert "threads" in refusal("report", good, "-o", "page.md", "--measure-peak", "0")
    assert "the results go there too" in refusal("race", "--save", "a.html", "--html", "./a.html")


@pytest.mark.parametrize("command", ["race", "profile m.onnx", "sweep", "compare a b", "history"])
def test_html_is_checked_before_any_work(refusal, monkeypatch, command):
    for owner, name in ((bench, "race"), (operators, "profile_each"), (_sweep.Sweep, "run")):
        monkeypatch.setattr(owner, name, None)
    Path("file").touch()
    assert "cannot write file/a.html" in refusal(*command.split(), "--html", "file/a.html")
    assert "must end in .html" in refusal(*command.split(), "--html", "model.onnx")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[report]" in refusal(*command.split(), "--html", "a.html")


def test_markdown_needs_no_extra(exit_status, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert exit_status("report", write("r.json", DOCUMENTS["race.json"]), "-o", "r.md") == 0


@pytest.fixture
def html_of(exit_status):
    def run(command, status=0):
        assert exit_status(*command.split(), "--html", "page.html") == status
        return Page(Path("page.html").read_text(encoding="utf-8"))

    return run


def test_html_of_a_race_with_a_failed_row(html_of, monkeypatch, capsys):
    monkeypatch.setattr(bench, "race", lambda *given, **options: samples.race_record(sizes=(1,)))
    shown = html_of("race --json", 1)
    assert shown.texts[1] == json.loads(capsys.readouterr().out)["verdicts"][0]["summary"]


@pytest.mark.timed
def test_html_of_a_profile_has_each_layers_share_of_a_measured_peak(html_of, page):
    tt.MLP([64, 32, 4]).save("model.safetensors")
    shown = html_of("profile model.safetensors --batch-size 8 --save profile.json")
    profile = json.loads(Path("profile.json").read_text())
    (products,), peak = profile["operators"], profile["peak_flops_per_s"]
    assert sorted(products["part_flops"].values()) == [2 * 8 * 32 * 4, 2 * 8 * 64 * 32]
    assert 1e8 < peak < 1e13
    for name, flops in products["part_flops"].items():
        share = f"{flops / products['parts'][name] / peak:.0%}"
        assert {name, share} <= {*shown.charts["Share of the measured peak"]}
    assert page("profile.json").text == shown.text


def test_a_peak_is_measured_on_request_but_never_for_a_gpu_or_over_a_stored_one(page):
    on_gpu = samples.operators_profile(peak=None)
    on_gpu["measurement"]["device"] = "cuda"
    files = [write(name, DOCUMENTS[name]) for name in ("regions.json", "operators.json")]
    shown = page(*files, write("gpu.json", on_gpu), "--measure-peak", "1")
    assert shown.text.count("when this page was made, on 1 thread of") == 1
    assert shown.text.count("The peak of 100 GFLOP/s") == 1
    assert shown.text.count("The peak was not measured") == 1
    assert shown.text.count("shares of the peak read low") == 1


def test_the_gpus_time_is_a_whole_of_its_own_and_has_no_share_of_the_cpus_peak(tmp_path):
    profile = json.dumps(DOCUMENTS["regions.json"]).replace('"kernel"', '"gpu: kernel"')
    (section,) = sections_of([write(tmp_path / "p.json", profile)], 0.05, Peak(1e11, "here"))
    assert section.answers == [
        "The most time goes to request itself, outside its children: 90% of 10.0 ms.",
        "On the GPU, the most time goes to gpu: kernel: 100% of 6.00 ms.",
    ]
    assert section.parts[1].tables[0].rows[1].cells[1:4] == ["100.0%", "not measured", "10.0"]


def test_html_of_a_sweep(html_of):
    shown = html_of("sweep --model-size 4x3 --batch-size 8,16 --precision int8")
    assert shown.texts[1].startswith("The fastest inference is 4x3 int8")
    assert "16" in shown.charts["Training time by batch size"]
    assert "Machine" in shown.texts


def test_html_of_compare_and_history(html_of):
    assert html_of("history").texts[1] == "No stored run matches."
    shas = [commit("Start"), commit("Slow down")]
    for sha, seconds in zip(shas, (0.010, 0.013), strict=True):
        history.store(suite({"b.py::test_a": seconds}, sha))
    shown = html_of("history --unit us")
    assert shown.texts[1].startswith(f"Slower at {shas[1][:7]}: b.py::test_a, 1.30x")
    assert "▲  slower" in shown.text
    assert "13000 us" in shown.texts
    assert html_of("compare HEAD~1 HEAD", 1).texts[1].startswith("test_a is slower, at 1.30x")


def test_a_races_record_in_a_notebook(monkeypatch):
    plain = samples.race_record(sizes=(1,))
    monkeypatch.setattr(_race, "run_race", lambda *given: plain)
    record = bench.race(runtimes=["tensortach"])
    assert record == plain == json.loads(json.dumps(record))
    assert b"tensortach.report" not in pickle.dumps(record)
    shown = Page(record._repr_html_())
    assert "Latency by candidate" in shown.charts
    assert not shown.tags & {"html", "body"}
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    shown = Page(record._repr_html_())
    assert (shown.charts, shown.texts[1]) == ({}, plain["verdicts"][0]["summary"])
    assert "[report]" in shown.text


def test_a_profiler_and_a_tracker_in_a_notebook():
    profiler, tracker = tt.Profiler(), tt.MemoryTracker()
    profiler.merge(json.dumps(samples.regions_profile("<i>")))
    assert Page(profiler._repr_html_()).rows[2][:4] == ["  kernel<i>", "1", "60.0%", "6.00ms"]
    assert tracker._repr_html_() is None
    with tracker:
        held = np.ones(2**20)
        tracker.checkpoint("<i>\x1b")
    name, mebibytes, _ = Page(tracker._repr_html_()).rows[1]
    assert (name, float(mebibytes) >= held.nbytes / 2**20) == ("<i>\\x1b", True)


def test_a_real_trackers_report_with_many_checkpoints(page):
    with tt.MemoryTracker() as tracker:
        for epoch in range(30):
            tracker.checkpoint(epoch)
    shown = page(write("memory.json", tracker.report()))
    assert [row[0] for row in shown.rows[1:31]] == [*map(str, range(30))]
    assert "checkpoint" in shown.charts["Memory by checkpoint"]
