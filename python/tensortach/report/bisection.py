"""Shows what `bisect` found, in a terminal and as a section of a report."""

from tensortach.base.text import counted
from tensortach.report import comparison as comparisons
from tensortach.report.page import Part, Row, Section, Table
from tensortach.report.terminal import Terminal
from tensortach.results.bisection import Bisection, Commit, Finding


def print_bisection(bisection: Bisection, unit: str | None = None) -> None:
    terminal = Terminal()
    comparisons.print_comparison(bisection["overall"], unit)
    for finding in bisection["findings"]:
        terminal.say("")
        terminal.say(finding["name"], style="bold")
        part = _steps_of(finding, unit)
        for table in part.tables:
            terminal.table(table)
            terminal.say("")
        terminal.say(*part.notes)
        terminal.say(_answer(finding), style="bold")
    terminal.say("")
    terminal.say(*bisection["notes"], style="dim")
    terminal.say(_summary(bisection), style="bold")


def bisection_section(bisection: Bisection, unit: str | None = None) -> Section:
    overall, findings = bisection["overall"], bisection["findings"]
    table = comparisons.table_of(overall, overall["benchmarks"], unit)
    parts = [Part(tables=[table], notes=[*overall["notes"], *bisection["notes"]])]
    parts += [_steps_of(finding, unit) for finding in findings]
    answers = [_summary(bisection), *(f"{each['name']}: {_answer(each)}" for each in findings)]
    good, bad = overall["base"], overall["new"]
    facts = {"Good": comparisons.describe_side(good), "Bad": comparisons.describe_side(bad)}
    return Section(f"Comparison of commits: {good['name']} to {bad['name']}", answers, parts, facts)


def _steps_of(finding: Finding, unit: str | None) -> Part:
    steps = [(f"{step['base']} to {step['new']}", step["change"]) for step in finding["steps"]]
    rows = [Row([name, *comparisons.cells_of(change, unit)[:-1]]) for name, change in steps]
    reasons = ((name, comparisons.reason_of(change)) for name, change in steps if not change["low"])
    part = Part(finding["name"], notes=comparisons.by_reason(reasons))
    part.tables = [Table(["step", "base", "new", "ratio"], "lrrr", rows)] * bool(rows)
    for _, change in steps[-1:]:
        part.notes += filter(None, [comparisons.grown_regions(change, unit)])
        part.tables += comparisons.grown_functions([change], unit)
    return part


def _answer(finding: Finding) -> str:
    commits = finding["commits"]
    if finding["verdict"] == "found" and commits and finding["steps"]:
        ratio = comparisons.ratio_of(finding["steps"][-1]["change"])
        text = f"Slowed by {_described(commits[0])}, to {ratio} the time."
    else:
        ends = " to ".join(dict.fromkeys(map(_described, commits[:1] + commits[-1:])))
        text = f"Cannot tell which of {counted(len(commits), 'commit')} slowed it: {ends}."
    return " ".join(filter(None, [text, finding["reason"]]))


def _described(commit: Commit) -> str:
    return f"{commit['sha'][:7]} ({commit['subject']})" if commit["sha"] else commit["subject"]


def _summary(bisection: Bisection) -> str:
    verdicts = [finding["verdict"] for finding in bisection["findings"]]
    if not verdicts:
        return "No benchmark is shown to be slower, so there is nothing to search for."
    return (
        f"Among {counted(bisection['commits'], 'commit')}, found the cause for "
        f"{verdicts.count('found')} of {counted(len(verdicts), 'slower benchmark')}."
    )
