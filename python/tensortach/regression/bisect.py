"""`tensortach bisect`: finds the commit that slowed each benchmark, by gating pairs of commits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.base.text import counted
from tensortach.regression.bisect_search import Question, Search, search
from tensortach.regression.checkouts import SetupError
from tensortach.regression.gate import WORKING_TREE, SuiteGate, Version
from tensortach.regression.request import SuiteRequest
from tensortach.regression.sides import Benchmarks
from tensortach.results import units
from tensortach.results.bisection import FORMAT, VERSION, Bisection, Commit, Finding, Step
from tensortach.results.change_in_paired_runs import has_verdict
from tensortach.results.comparison import Change, Comparison, new_change


def bisect(
    request: SuiteRequest,
    good: str,
    bad: str | None,
    threshold: float,
    setup: str | None,
    announce: Callable[[str], None],
) -> Bisection:
    """With no `bad`, search up to the working tree. `announce` is told of each step."""
    root = request.root(needs_git=True)
    line = _Line(root, good, bad)
    gate = SuiteGate(request, root, threshold, setup)
    benchmarks = gate.working_benchmarks(line.versions[0])
    steps, last = _Steps(gate, line.versions, benchmarks, announce), len(line.versions) - 1
    overall = steps.gate_once(Question(0, last, benchmarks.chosen, has_verdict), benchmarks)
    overall["base"]["name"], overall["new"]["name"] = good, bad or overall["new"]["name"]
    slower = [change for change in overall["benchmarks"] if change["verdict"] == "slower"]
    searches = search(slower, last, threshold, steps.compare)
    return {
        "format": FORMAT,
        "version": VERSION,
        "commits": sum(bool(version.sha) for version in line.versions[1:]),
        "overall": overall,
        "findings": [
            _finding(each, change, line, threshold)
            for each, change in zip(searches, slower, strict=True)
        ],
        "notes": [note for note in dict.fromkeys(steps.notes) if note not in overall["notes"]],
    }


class _Line:
    """The versions from the good one to the bad one. Each is the parent of the next."""

    def __init__(self, root: Path, good: str, bad: str | None) -> None:
        self._root = root
        first, last = git.resolve(good, root), git.resolve(bad or "HEAD", root)
        options = ("--ancestry-path", "--encoding=UTF-8", "--format=%H %P%x00%s")
        listed = git.run("rev-list", *options, f"{first}..{last}", "--", folder=root)
        self._parents: dict[str, list[str]] = {first: []}
        self._subjects: dict[str, str] = {}
        for entry in (line for line in listed.split("\n") if "\0" in line):
            hashes, _, subject = entry.partition("\0")
            sha, *parents = hashes.split()
            self._parents[sha], self._subjects[sha] = parents, subject
        if last not in self._parents:
            raise InputError(
                f"{good} is not an ancestor of {bad or 'HEAD'}: --good takes the older commit. "
                "For two branches, give their git merge-base"
            )
        shas = [last]
        while shas[-1] != first:  # By first parents, wherever they lead to the good commit.
            shas.append(next(sha for sha in self._parents[shas[-1]] if sha in self._parents))
        self.versions = [Version(sha[:7], sha) for sha in reversed(shas)]
        if bad is None and git.is_dirty(root):
            self.versions.append(WORKING_TREE)
        if len(self.versions) == 1:
            raise InputError(f"there is nothing to search: {good} is {bad or 'HEAD'}")

    def commits(self, start: int, end: int) -> list[Commit]:
        """Return the versions after `start`, up to and including `end`."""
        return [
            {"sha": sha, "subject": self._subjects[sha] if sha else "uncommitted changes"}
            for sha in (version.sha for version in self.versions[start + 1 : end + 1])
        ]

    def merged_branch(self, place: int) -> str | None:
        """If this version is a merge, return the options that search its other parent."""
        sha, before = self.versions[place].sha, str(self.versions[place - 1].sha)
        for other in self._parents[sha] if sha else ():
            if other != before:
                try:
                    fork = git.run("merge-base", before, other, folder=self._root)
                except git.GitError:  # The two histories are unrelated.
                    continue
                return f"--good {fork[:12]} --bad {other[:12]}"
        return None


@dataclass
class _Steps:
    """Gates two versions of the line. `notes` collects those of the confirming comparisons."""

    gate: SuiteGate
    versions: Sequence[Version]
    benchmarks: Benchmarks
    announce: Callable[[str], None]
    notes: list[str] = field(default_factory=list)

    def compare(self, question: Question) -> dict[str, Change]:
        """A commit that cannot run the working tree's benchmark gets to try its own."""
        base, new = self.versions[question.base], self.versions[question.new]
        verb = "Timing" if question.stop_rule else "Confirming"
        self.announce(f"{verb} {new.name} against {base.name}.")
        try:
            changes = self._try(question, self.benchmarks)
            untimed = [name for name, change in changes.items() if not change["low"]]
            own = self._try(question._replace(names=untimed), None) if untimed and new.sha else {}
        except SetupError as error:
            return _untimed(question, str(error))
        return changes | {name: change for name, change in own.items() if change["low"]}

    def _try(self, question: Question, benchmarks: Benchmarks | None) -> dict[str, Change]:
        try:
            result = self.gate_once(question, benchmarks)
        except SetupError:
            raise
        except InputError as error:
            return _untimed(question, str(error))
        if question.stop_rule is None:
            self.notes += result["notes"]
        found = {c["name"]: c for c in result["benchmarks"] if c["name"] in question.names}
        return _untimed(question, "it did not run") | found

    def gate_once(self, question: Question, benchmarks: Benchmarks | None) -> Comparison:
        request = replace(self.gate.request, only=frozenset(question.names))
        base, new = self.versions[question.base], self.versions[question.new]
        gate = replace(self.gate, request=request)
        return gate.compare(base, new, benchmarks, question.stop_rule)


def _untimed(question: Question, reason: str) -> dict[str, Change]:
    return {name: new_change(name, None, None, "not comparable", reason) for name in question.names}


def _finding(found: Search, overall: Change, line: _Line, threshold: float) -> Finding:
    versions, last = line.versions, found.confirmation
    steps: list[Step] = [
        {"base": versions[question.base].name, "new": versions[question.new].name, "change": change}
        for question, change in found.steps
    ]
    finding: Finding = {
        "name": found.name,
        "verdict": "cannot tell",
        "commits": line.commits(found.start, found.end),
        "reason": None,
        "steps": steps,
    }
    if last is None or last["verdict"] != "slower":
        finding["commits"] = line.commits(0, len(versions) - 1)
        finding["reason"] = (
            f"The search came to no commit that is shown to be over {100 * threshold:g}% slower "
            "than its parent. The time may have grown in smaller steps, which a lower --threshold "
            "can find, or the machine is too noisy."
        )
        if last and found.end - found.start == 1 and (last["low"] or 0) > 1:
            finding["reason"] = f"The likeliest is {versions[found.end].name}. {finding['reason']}"
    elif found.end - found.start > 1:
        untimed = sum(found.start < place < found.end for place in found.untimed)
        finding["reason"] = f"{counted(untimed, 'commit')} of these could not be timed."
    else:
        finding["verdict"] = "found"
        remarks = [_other_commits(last, overall, threshold)]
        if options := line.merged_branch(found.end):
            remarks.append(f"It is a merge: {options} searches the branch.")
        finding["reason"] = " ".join(filter(None, remarks)) or None
    return finding


def _other_commits(own: Change, overall: Change, threshold: float) -> str | None:
    """Say so if the two intervals show that the commit's slowdown is not the whole change."""
    rest = units.times(
        {"ratio": (overall["ratio"] or 1) / (own["ratio"] or 1), "low": None, "high": None}
    )
    if (overall["low"] or 0) > (own["high"] or 0) * (1 + threshold):
        return f"Other commits add about {rest}: search again before it and after it."
    if (own["low"] or 0) > (overall["high"] or 0) * (1 + threshold):
        return f"Other commits give about {rest}, so this slowdown may have been undone since."
    return None
