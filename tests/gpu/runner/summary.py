"""Writes a run's summary, which fits one screen however much has gone wrong."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from runner.jobs import Result

WIDTH = 150
MOST_PROBLEMS = 12
# The most telling line of a job's output is the last one that matches the first of these to match.
CAUSES = (r"killed by signal .*", r"FAILED .*", r"ERROR.*", r".*Error: .*", r".*\S.*")


def cause(result: Result) -> str:
    """For a timeout, this is the last test that began, which may be the one that hangs."""
    patterns = (r"\S+::\S+", *CAUSES) if result.outcome == "timed out" else CAUSES
    matches = (re.findall(f"^{pattern}", result.output, re.MULTILINE) for pattern in patterns)
    return next((found[-1].strip() for found in matches if found), "")


def step_line(step: str, results: Sequence[Result], seconds: float) -> str:
    counts = Counter(result.outcome for result in results)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return f"{step:<9}{seconds:>5.0f} s  {outcomes or 'nothing to do'}"


def table(results: Sequence[Result]) -> list[str]:
    """A benchmark's figures are its lines that start with "|". A repeated header is kept once."""
    lines = (line for result in results for line in result.output.splitlines())
    return list(dict.fromkeys(line for line in lines if line.startswith("|")))


def summary(title: str, results: Mapping[str, list[Result]], seconds: Mapping[str, float]) -> str:
    lines = [title, *(step_line(step, results[step], seconds[step]) for step in results)]
    problems = [
        f"{step}: {result.job.name} {result.outcome}: {cause(result)}"
        for step in results
        for result in results[step]
        if result.is_problem and result.outcome != "not started"
    ]
    if problems:
        lines += ["", *problems[:MOST_PROBLEMS]]
    if len(problems) > MOST_PROBLEMS:
        lines.append(f"and {len(problems) - MOST_PROBLEMS} more: see the logs")
    # A row that has been timed beside torch.compile replaces its earlier timing.
    rows = {
        result.job.name: result
        for step in ("timings", "compile")
        for result in results.get(step, [])
        if table([result])
    }
    for figures in (table(list(rows.values())), table(results.get("threads", []))):
        lines += ["", *figures] if figures else []
    unfinished = [
        step
        for step in results
        if any(result.outcome in ("not started", "timed out") for result in results[step])
    ]
    if unfinished:
        lines += ["", f"Unfinished, to be run again one by one: {' '.join(unfinished)}"]
    return "".join(f"{line[:WIDTH]}\n" for line in lines)
