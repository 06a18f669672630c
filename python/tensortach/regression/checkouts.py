"""The gate's two copies of a project. Nothing here writes to the user's tree, index or objects."""

import contextlib
import filecmp
import glob
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.regression.ignored_files import Loan, by_size
from tensortach.regression.pytest_worker.imports import PIP_TARGET

_GIT_TIMEOUT_S = 900
_SUITE_FOLDERS = {"test", "tests", "bench", "benches", "benchmark", "benchmarks", "perf"}
_CONFIGURATION = {
    *("conftest.py", "pyproject.toml", "setup.cfg", "tox.ini"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
}


class Checkouts:
    """`base` has a commit's files and `head` the working tree's, under paths of equal length."""

    def __init__(self, root: Path, sha: str, scratch: Path) -> None:
        self._root, self._sha = root, sha
        self.base, self.head = scratch / "base", scratch / "head"
        self._files = list(_working_files(root))
        _check_out(root, sha, self.base, scratch / "index")
        for file in self._files:
            _copy(root / file, self.head, file)
        self._mend_links()

    def set_up(self, command: str, start: Path) -> None:
        """Run a build command in each copy, from the place that stands for `start`."""
        sides = (("the base", self.base, self._sha), ("the working tree", self.head, "HEAD"))
        for side, copy, revision in sides:
            with contextlib.suppress(InputError, OSError):
                _lend_history(self._root, git.resolve(revision, self._root), copy)
            if status := _run_command(command, copy, copy / start):
                raise InputError(f"--setup failed on {side}, with exit status {status}")

    def share_ignored_files(self) -> Loan:
        """Give both copies the files that git ignores, unless they have built their own."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        loan = Loan(self._root, self.base.parent)
        for source in by_size([self._root / name for name in _list(self._root, *options)]):
            name = source.relative_to(self._root).as_posix()
            lacking = [copy for copy in (self.base, self.head) if not os.path.lexists(copy / name)]
            if loan.is_wanted(name, self.base) and lacking:
                loan.lend(source, [_place(copy, name) for copy in lacking])
        return loan

    def share_benchmarks(self, names: Iterable[str]) -> list[str]:
        """Give the base the working tree's files of these tests, and what belongs to them.

        Returns the helpers and data that this changed, since those could be the code under test.
        """
        tests = {PurePosixPath(name.partition("::")[0]) for name in names}
        above = {folder for test in tests if not test.is_absolute() for folder in test.parents}
        suites = {folder for folder in above if folder.name.lower() in _SUITE_FOLDERS}
        for file in (folder / name for folder in above for name in _CONFIGURATION):
            if (self.base / file).exists() and not (self.head / file).exists():
                _place(self.base, file).unlink(missing_ok=True)
        changed = []
        for file in map(PurePosixPath, self._files):
            is_settings = file.name in _CONFIGURATION and file.parent in above
            if file in tests or is_settings or suites.intersection(file.parents):
                is_helper = not (file in tests or is_settings or file.name.startswith("test_"))
                if is_helper and _differ(self.head / file, self.base / file):
                    changed.append(str(file))
                if os.path.lexists(self.head / file):
                    _copy(self.head / file, self.base, file)
        return changed

    def _mend_links(self) -> None:
        """From a copy, a relative link out would lead nowhere, and an absolute one back in."""
        for file in filter(lambda file: (self._root / file).is_symlink(), self._files):
            text = (self._root / file).readlink()
            goal = Path(os.path.normpath((self._root / file).parent / text))
            is_inside = goal.is_relative_to(self._root)
            for copy in (self.base, self.head) if is_inside == text.is_absolute() else ():
                if (copy / file).is_symlink() and (copy / file).readlink() == text:
                    _place(copy, file).unlink(missing_ok=True)
                    (copy / file).symlink_to(
                        copy / goal.relative_to(self._root) if is_inside else goal
                    )


def _list(repository: Path, *options: str, index: Path | None = None) -> list[str]:
    environment = {"GIT_INDEX_FILE": str(index)} if index else None
    listed = git.run(
        "ls-files", "-z", *options, folder=repository, environment=environment,
        timeout_s=_GIT_TIMEOUT_S,
    )  # fmt: skip
    return [name.rstrip("/") for name in dict.fromkeys(listed.split("\0")) if name]


def _working_files(root: Path) -> Iterator[str]:
    """Tracked or not, submodules' too, but neither ignored files nor a virtual environment's."""
    names = _list(root, "--cached", "--others", "--exclude-standard")
    environments = tuple(n.removesuffix("pyvenv.cfg") for n in names if n.endswith("/pyvenv.cfg"))
    for name in names:
        path = root / name
        if name.startswith(environments):
            continue
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (f"{name}/{inner}" for inner in _working_files(path))


def _check_out(repository: Path, sha: str, target: Path, index: Path) -> None:
    """Through an index of our own: a worktree would be registered, and an archive omits files."""
    target.mkdir(parents=True, exist_ok=True)
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    for command in (("read-tree", sha), ("checkout-index", "--all", f"--prefix={target}/")):
        git.run(
            *whole, *command, folder=repository, environment={"GIT_INDEX_FILE": str(index)},
            timeout_s=_GIT_TIMEOUT_S,
        )  # fmt: skip
    entries = _list(repository, "--stage", index=index)
    index.unlink(missing_ok=True)
    for entry in (entry for entry in entries if entry.startswith("160000 ")):
        facts, _, name = entry.partition("\t")
        if (repository / name / ".git").exists():
            _check_out(repository / name, facts.split()[1], target / name, index)


def _place(copy: Path, name: str | PurePosixPath) -> Path:
    """Where to write a file, under real folders: a link could lead into the user's tree."""
    for above in reversed(PurePosixPath(name).parents):
        if (folder := copy / above).is_symlink() or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
    return copy / name


def _copy(source: Path, copy: Path, name: str | PurePosixPath) -> None:
    target = _place(copy, name)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    shutil.copy(source, target, follow_symlinks=False)
    # Python trusts bytecode whose source has the same size and second.
    for bytecode in target.parent.glob(f"__pycache__/{glob.escape(target.stem)}.*.pyc"):
        bytecode.unlink()


def _differ(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and not filecmp.cmp(one, other, shallow=False)


def _lend_history(root: Path, sha: str, copy: Path) -> None:
    """For builds that ask git for a version. The copy reads the user's objects, and adds none."""
    shared = root / git.run("rev-parse", "--git-common-dir", folder=root)
    own = copy / ".git"
    places = {"GIT_DIR": own, "GIT_WORK_TREE": copy, "GIT_INDEX_FILE": own / "index"}
    environment = {name: str(place) for name, place in places.items()}
    git.run("init", "--quiet", "--template=", folder=copy, environment=environment)
    (own / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
    if (shared / "shallow").exists():
        shutil.copy(shared / "shallow", own)
    for command in (("update-ref", "--no-deref", "HEAD", sha), ("read-tree", sha)):
        git.run(*command, folder=copy, environment=environment)


def _run_command(command: str, copy: Path, folder: Path) -> int:
    """What it prints goes to stderr, and what pip installs goes into the copy."""
    folder.mkdir(parents=True, exist_ok=True)
    # git sets these for its hooks, and they point to the user's repository.
    pointers = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in pointers}
    environment["PIP_TARGET"] = str(copy / PIP_TARGET)
    with subprocess.Popen(
        command, shell=True, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=2,
        start_new_session=True,
    ) as process:  # fmt: skip
        try:
            return process.wait()
        finally:
            with contextlib.suppress(OSError, AttributeError):
                os.killpg(process.pid, signal.SIGKILL)
