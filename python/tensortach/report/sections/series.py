"""The report's section that compares each of several runs with the one before it."""

from collections.abc import Sequence
from itertools import pairwise

from tensortach.report.comparison import by_reason, cells_of, ratio_of, reason_of, some_of
from tensortach.report.page import Part, Row, Section, Table, shortened
from tensortach.report.sections.regressions import Timed, trend_charts
from tensortach.results import timing
from tensortach.results.change_in_separate_runs import compare
from tensortach.results.comparison import Change, new_change
from tensortach.results.record import Run


def series_section(runs: Sequence[tuple[str, Run]], threshold: float) -> Section:
    """Compare consecutive runs, each of which comes with the name of its file."""
    names = [name for name, _ in runs]
    first = timing.named(runs[0][1])
    steps = [[new_change(name, None, timing.time_of(row), "new") for name, row in first.items()]]
    notes = _order_notes(runs)
    for (before, base), (after, new) in pairwise(runs):
        comparison = compare(base, new, (before, after), threshold)
        steps.append(comparison["benchmarks"])
        reasons = by_reason((change["name"], reason_of(change)) for change in steps[-1])
        notes += [f"In {after}: {note}" for note in (*comparison["notes"], *reasons)]
    commits = [run["git"]["sha"] or "" for _, run in runs]
    has_commits = all(commits) and len(set(commits)) == len(runs)
    labels = [sha[:7] for sha in commits] if has_commits else [*map(str, range(1, len(runs) + 1))]
    results = [[Timed(c["name"], c["new_s"], c["verdict"]) for c in step] for step in steps]
    charts = trend_charts(labels, results, "commit" if has_commits else "file, in the order given")
    judged = [(at, change) for at, step in enumerate(steps) for change in step if at]
    slower = [(at, change) for at, change in judged if change["verdict"] == "slower"]
    judged.sort(key=lambda pair: pair[1]["verdict"] not in ("slower", "missing"))
    lost = sum(change["verdict"] == "missing" for _, change in judged)
    doubts = sum(change["verdict"] in ("inconclusive", "not comparable") for _, change in judged)
    answers = [
        _answer(judged, names),
        f"Across {len(runs)} runs, at a threshold of {100 * threshold:g}%: {len(slower):,} slower, "
        f"{lost:,} missing and {doubts:,} undecided, of {len(judged):,} compared.",
    ]
    rows = [_row(change, names[at]) for at, change in judged]
    table = Table(("benchmark", "before", "after", "ratio", "verdict", "in"), "lrrrll", rows)
    facts = {label: shortened(name, 200) for label, name in zip(labels, names, strict=True)}
    parts = [charts, Part(tables=[table], notes=notes)]
    return Section("Across the files", answers, parts, facts, "bad" if slower or lost else "")


def _answer(judged: Sequence[tuple[int, Change]], names: Sequence[str]) -> str:
    """State the newest problem. Each change comes with the index of its file."""
    for verdict in ("slower", "missing"):
        if not (found := [pair for pair in judged if pair[1]["verdict"] == verdict]):
            continue
        last = max(at for at, _ in found)
        changes = [change for at, change in found if at == last]
        if verdict == "missing":
            return f"{names[last]} has no time for {some_of([each['name'] for each in changes])}."
        worst = max(changes, key=lambda change: change["ratio"] or 0)
        ratio = f"{ratio_of(worst)} against {names[last - 1]}"
        return f"Slower in {names[last]}: {worst['name']}, {ratio}."
    if all(change["verdict"] in ("same", "faster", "new") for _, change in judged):
        return "Nothing got slower from one file to the next."
    return "No slowdown is shown, but not every benchmark can be judged."


def _order_notes(runs: Sequence[tuple[str, Run]]) -> list[str]:
    """Warn of files out of order, as when a shell lists run10 before run2."""
    # Only times in UTC compare as text.
    dated = [(name, run["created"]) for name, run in runs if run["created"].endswith("+00:00")]
    return [
        f"{after} was measured before {before}, but the files are followed in the order given."
        for (before, then), (after, now) in pairwise(dated)
        if now < then
    ][:1]


def _row(change: Change, file: str) -> Row:
    cells = [change["name"], *cells_of(change, None), file]
    return Row(cells, "bad" if change["verdict"] in ("slower", "missing") else "")
