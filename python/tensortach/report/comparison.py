"""Shows a comparison of two runs, in a terminal and as Markdown."""

from collections.abc import Iterable, Sequence

from tensortach.report import markdown
from tensortach.report.page import Row, Table, Tone
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.comparison import (
    Change,
    Check,
    Comparison,
    Function,
    Side,
    counts,
    regressions,
)
from tensortach.results.record import Git
from tensortach.results.trends import Result

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("slower", "missing", "failed", "fails"), "bad"),
    "faster": "good",
}
_NAMED = 3
_LONGEST_REASON = 400


def print_comparison(comparison: Comparison, unit: str | None = None) -> None:
    terminal, changes = Terminal(), comparison["benchmarks"]
    base, new = describe_side(comparison["base"]), describe_side(comparison["new"])
    terminal.say(f"Base: {base}", f"New:  {new}", "")
    table = table_of(comparison, changes, unit)
    terminal.table(table)
    terminal.tables(*detail_tables(comparison, changes, unit))
    named = [(row.cells[0], change) for row, change in zip(table.rows, changes, strict=True)]
    terminal.say("", *by_reason((name, reason_of(each)) for name, each in named if each["reason"]))
    terminal.say(*reasons_of_checks(comparison))
    terminal.say(
        *(f"{name}: {grown_regions(each, unit)}" for name, each in named if each["regions"])
    )
    terminal.say(*comparison["notes"], style="dim")
    terminal.say(summary(comparison), style="bold")


def table_of(comparison: Comparison, changes: Sequence[Change], unit: str | None) -> Table:
    """Tabulate a comparison's `changes`, in the order given."""
    file = shared_file([change["name"] for change in changes])
    rows = [
        Row([each["name"].removeprefix(file), *cells_of(each, unit)], tone_of(each["verdict"]))
        for each in changes
    ]
    return Table([file.removesuffix("::") or "benchmark", *headings_of(comparison)], "lrrrl", rows)


def detail_tables(
    comparison: Comparison, changes: Sequence[Change], unit: str | None
) -> list[Table]:
    """Tabulate a model's checks, and the functions that grew in each of `changes`."""
    rows = [
        Row([check["name"], *_figures_of(check), _verdict_of(check)], tone_of(check["verdict"]))
        for check in comparison.get("checks", [])
    ]
    checks = Table(["check", "base", "new", "limit", "verdict"], "lrrrl", rows)
    return [checks] * bool(rows) + grown_functions(changes, unit)


def grown_functions(changes: Sequence[Change], unit: str | None) -> list[Table]:
    file, tables = shared_file([change["name"] for change in changes]), []
    for change in changes:
        rows = [_function_row(function, unit) for function in change.get("functions", [])]
        heading = f"grew in {change['name'].removeprefix(file)}"
        tables += [Table([heading, "base", "new", "own growth"], "lrrr", rows)] * bool(rows)
    return tables


def _function_row(function: Function, unit: str | None) -> Row:
    place = "{file}:{line} {name}".format_map(function) + " (edited)" * function["is_edited"]
    times_s = function["base_s"], function["new_s"], function["own_growth_s"]
    return Row([place, *(time_of(seconds or None, unit) for seconds in times_s)])


def reasons_of_checks(comparison: Comparison) -> list[str]:
    return by_reason((check["name"], reason_of(check)) for check in comparison.get("checks", []))


def _figures_of(check: Check) -> list[str]:
    show = (lambda count: units.size(round(count))) if check["unit"] == "bytes" else units.error
    return [units.or_dash(value, show) for value in (check["base"], check["new"], check["limit"])]


def _verdict_of(row: Change | Check) -> str:
    return row["verdict"] + ", accepted" * row.get("accepted", False)


def tone_of(verdict: str) -> Tone:
    return _TONES.get(verdict, "")


def to_markdown(comparison: Comparison, unit: str | None = None) -> str:
    changes = comparison["benchmarks"]
    rows = [
        Row([each["name"], *cells_of(each, unit), remark_of(each, unit)], tone_of(each["verdict"]))
        for each in changes
    ]
    table = Table(["benchmark", *headings_of(comparison), "why"], "lrrrll", rows)
    if not any(row.cells[-1] for row in rows):
        table = table.with_columns(range(5))
    parts = [
        f"**{summary(comparison)}**",
        f"- Base: {markdown.escape(describe_side(comparison['base']))}\n"
        f"- New: {markdown.escape(describe_side(comparison['new']))}",
        markdown.table(table, bold=4),
        *(markdown.table(each, bold=-1) for each in detail_tables(comparison, changes, unit)),
        *map(markdown.escape, [*reasons_of_checks(comparison), *comparison["notes"]]),
    ]
    return "\n\n".join(parts) + "\n"


def summary(comparison: Comparison) -> str:
    found = ", ".join(f"{count} {verdict}" for verdict, count in counts(comparison).items())
    text = f"At a threshold of {100 * comparison['threshold']:g}%: {found or 'nothing to compare'}."
    if checks := comparison.get("checks"):
        failed = [check["name"] for check in checks if check["verdict"] == "fails"]
        text += f" Failed checks: {', '.join(failed)}." if failed else " No check fails."
    if accepted := sum(row.get("accepted", False) for row in regressions(comparison)):
        text += f" Accepted on purpose: {accepted} of {len(regressions(comparison))}."
    return text


def describe_side(side: Side) -> str:
    commit = short_commit(side["git"]) if side["git"]["sha"] else None
    facts = [commit if commit != side["name"] else None, side["machine"]["cpu"]]
    return ", ".join(filter(None, [side["name"], *facts]))


def short_commit(git: Git) -> str:
    return git["sha"][:7] + " (dirty)" * bool(git["dirty"]) if git["sha"] else "no commit"


def shared_file(names: Sequence[str]) -> str:
    """Return the `file.py::` with which all these node ids start, or else an empty string."""
    files = {"".join(name.partition("::")[:2]) if "::" in name else "" for name in names}
    return files.pop() if len(files) == 1 else ""


def ratio_of(change: Change | Result) -> str:
    if change["ratio"] is None:
        return "-"
    return units.times({"ratio": change["ratio"], "low": change["low"], "high": change["high"]})


def time_of(seconds: float | None, unit: str | None = None) -> str:
    return "-" if seconds is None else units.duration(seconds, unit)


def headings_of(comparison: Comparison) -> list[str]:
    confidence = comparison["confidence"]
    ratio = "ratio" if confidence is None else f"ratio ({100 * confidence:.4g}%)"
    return ["base", "new", ratio, "verdict"]


def cells_of(change: Change, unit: str | None) -> list[str]:
    base, new = time_of(change["base_s"], unit), time_of(change["new_s"], unit)
    return [base, new, ratio_of(change), _verdict_of(change)]


def reason_of(change: Change | Check) -> str:
    text = " ".join((change["reason"] or "").split())
    return text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 3] + "..."


def remark_of(change: Change, unit: str | None) -> str:
    return "; ".join(filter(None, (reason_of(change), grown_regions(change, unit))))


def by_reason(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """Turn (name, reason) pairs into one line for each distinct reason."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons:
        if reason:
            names_by_reason.setdefault(reason, []).append(name)
    return [f"{some_of(names)}: {reason}" for reason, names in names_by_reason.items()]


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    # A race's rows are named like "torch int8, batch 1".
    separator = "; " if any(", " in name for name in names) else ", "
    return separator.join(names[:_NAMED]) + f" and {more:,} more" * (more > 0)


def grown_regions(change: Change, unit: str | None) -> str:
    grown = [
        f"{region['name']} ({time_of(region['base_s'] or None, unit)} to "
        f"{time_of(region['new_s'], unit)})"
        for region in change["regions"] or []
    ]
    return f"regions that grew: {', '.join(grown)}" if grown else ""
