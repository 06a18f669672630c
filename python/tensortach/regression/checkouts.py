"""The gate's two copies of a project. Nothing here writes to the user's tree, index or objects."""

import contextlib
import filecmp
import glob
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.measure.process import changed_environment
from tensortach.measure.process_group import CREATION_FLAGS, ProcessGroup
from tensortach.regression.ignored_files import IgnoredFiles, by_size
from tensortach.regression.pytest_worker.imports import PIP_TARGET

_GIT_TIMEOUT_S = 900
_MOST_LINKS = 40


class SetupError(InputError):
    """The user's build command failed."""


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tensortach-", ignore_cleanup_errors=True) as scratch:
        yield Path(scratch).resolve()


class Checkouts:
    """`base` has the files of commit `sha`, and `head` those of `new_sha` or of the working tree.

    Their paths have equal length. `files` lists the working tree, and `head` too.
    """

    def __init__(self, root: Path, sha: str, scratch: Path, new_sha: str | None = None) -> None:
        self._root, self._sha, self.new_sha = root, sha, new_sha
        self.base, self.head = scratch / "base", scratch / "head"
        self.files = list(_working_files(root))
        _check_out(root, sha, self.base, scratch / "index")
        if new_sha:
            committed = _check_out(root, new_sha, self.head, scratch / "index")
            self.files = list(dict.fromkeys([*self.files, *committed]))
        else:
            for file in self.files:
                copy_file(root / file, self.head, file)
        # What a sparse checkout leaves out has not been removed, so the base goes without it too.
        for tag, _, file in (entry.partition(" ") for entry in _list(root, "-t")):
            if tag == "S" and not os.path.lexists(root / file):
                for copy in (self.base, self.head) if new_sha else (self.base,):
                    writable_path(copy, file).unlink(missing_ok=True)
        self._mend_links()

    def set_up(self, command: str, start: Path) -> None:
        """Run a build command in each copy, in its folder `start`."""
        new = self.new_sha
        names = (self._sha[:7], new[:7]) if new else ("the base", "the working tree")
        sides = zip(names, (self.base, self.head), (self._sha, new or "HEAD"), strict=True)
        for side, copy, revision in sides:
            with contextlib.suppress(InputError, OSError):
                _borrow_history(self._root, git.resolve(revision, self._root), copy)
            if status := _run_command(command, copy, copy / start):
                raise SetupError(f"--setup failed on {side}, with exit status {status}")

    def share_ignored_files(self) -> IgnoredFiles:
        """Give both copies the files that git ignores, unless they have built their own."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        ignored = IgnoredFiles(self._root, self.base.parent)
        for source in by_size([self._root / name for name in _list(self._root, *options)]):
            name = source.relative_to(self._root).as_posix()
            lacking = [copy for copy in (self.base, self.head) if not os.path.lexists(copy / name)]
            if ignored.is_wanted(name, self.base) and lacking:
                ignored.share(source, [writable_path(copy, name) for copy in lacking])
        return ignored

    def modified_files(self) -> list[str]:
        """Return the files that both copies have, with different contents."""
        common = (name for name in self.files if (self.base / name).is_file())
        return [name for name in common if files_differ(self.base / name, self.head / name)]

    def _mend_links(self) -> None:
        """Redirect relative links that leave the tree, and absolute links that point into it."""
        for file in filter(lambda file: (self._root / file).is_symlink(), self.files):
            text = (self._root / file).readlink()
            goal = Path(os.path.normpath((self._root / file).parent / text))
            is_inside = goal.is_relative_to(self._root)
            for copy in (self.base, self.head) if is_inside == text.is_absolute() else ():
                if (copy / file).is_symlink() and (copy / file).readlink() == text:
                    writable_path(copy, file).unlink(missing_ok=True)
                    (copy / file).symlink_to(
                        copy / goal.relative_to(self._root) if is_inside else goal
                    )


def _git(repository: Path, *arguments: str, index: Path | None) -> str:
    environment = {"GIT_INDEX_FILE": str(index)} if index else None
    return git.run(*arguments, folder=repository, environment=environment, timeout_s=_GIT_TIMEOUT_S)


def _list(repository: Path, *options: str, index: Path | None = None) -> list[str]:
    listed = _git(repository, "ls-files", "-z", *options, index=index)
    return [name.rstrip("/") for name in dict.fromkeys(listed.split("\0")) if name]


def _working_files(root: Path) -> Iterator[str]:
    """Yield tracked and untracked files, in submodules too, except a virtual environment's."""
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


def _check_out(repository: Path, sha: str, target: Path, index: Path) -> list[str]:
    """Check out a commit, and return its files.

    It goes through a private index, since git records a worktree and an archive omits files.
    """
    target.mkdir(parents=True, exist_ok=True)
    _write_files(repository, sha, target, index, "--all")
    entries = _list(repository, "--stage", index=index)
    index.unlink(missing_ok=True)
    files = [entry.partition("\t")[2] for entry in entries if not entry.startswith("160000 ")]
    for entry in (entry for entry in entries if entry.startswith("160000 ")):
        facts, _, name = entry.partition("\t")
        if (repository / name / ".git").exists():
            module, commit = repository / name, facts.split()[1]
            _require_commit(module, name, commit)
            files += [f"{name}/{f}" for f in _check_out(module, commit, target / name, index)]
    return files


def check_out_file(repository: Path, sha: str, name: str, copy: Path) -> bool:
    """Write one file of a commit to `name` in `copy`, and return whether the commit has it.

    It follows the commit's own links and submodules, and applies filters such as Git LFS.
    """
    parts, links, depth = PurePosixPath(name).parts, 0, 0
    while (depth := depth + 1) <= len(parts):
        path = "/".join(parts[:depth])
        entry = git.run("--literal-pathspecs", "ls-tree", "-z", sha, "--", path, folder=repository)
        mode, _, content = entry.partition("\t")[0].split() or ("", "", "")
        if mode == "120000":
            links += 1
            goal = Path(path).parent / git.run("cat-file", "blob", content, folder=repository)
            goal = Path(os.path.normpath(repository / goal.joinpath(*parts[depth:])))
            if links > _MOST_LINKS or not goal.is_relative_to(repository):
                break
            parts, depth = goal.relative_to(repository).parts, 0
        elif mode == "160000" and (repository / path / ".git").exists():
            _require_commit(repository / path, path, content)
            repository, sha, parts, depth = repository / path, content, parts[depth:], 0
        elif mode.startswith("100") and depth == len(parts):
            staging = copy.with_name("staging")
            _write_files(repository, sha, staging, copy.with_name("index"), "--force", "--", path)
            copy.mkdir(exist_ok=True)
            (staging / path).replace(writable_path(copy, name))
            return True
        elif mode != "040000":
            break
    if links:
        raise InputError(
            f"in the base, {name} is a link that leads to no file of the commit: "
            "give --setup a command that makes or fetches it"
        )
    return False


def _write_files(repository: Path, sha: str, target: Path, index: Path, *which: str) -> None:
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    _git(repository, *whole, "read-tree", sha, index=index)
    _git(repository, *whole, "checkout-index", f"--prefix={target}/", *which, index=index)


def _require_commit(module: Path, name: str, commit: str) -> None:
    try:
        git.resolve(commit, module)
    except git.GitError as error:
        raise InputError(
            f"the submodule {name} lacks the base's commit {commit[:7]}: "
            f"fetch it with git -C {shlex.quote(str(module))} fetch origin {commit}"
        ) from error


def writable_path(copy: Path, name: str | PurePosixPath) -> Path:
    """Return a file's path in a copy, under real folders: a link could lead out of the copy."""
    for above in reversed(PurePosixPath(name).parents):
        if (folder := copy / above).is_symlink() or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
    return copy / name


def copy_file(source: Path, copy: Path, name: str) -> None:
    """Copy `source` to the file `name` in `copy`, or remove that file if there is no `source`."""
    target = writable_path(copy, name)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    if source.is_file() or source.is_symlink():
        shutil.copy(source, target, follow_symlinks=False)
    # Python trusts bytecode whose source has the same size and the same second of modification.
    for bytecode in target.parent.glob(f"__pycache__/{glob.escape(target.stem)}.*.pyc"):
        bytecode.unlink()


def files_differ(one: Path, other: Path) -> bool:
    if one.is_file() and other.is_file():
        return not filecmp.cmp(one, other, shallow=False)
    return one.is_file() or other.is_file() or one.is_symlink() != other.is_symlink()


def _borrow_history(root: Path, sha: str, copy: Path) -> None:
    """Make a copy a repository with the user's history and tags, for builds that ask git.

    It reads the user's objects as alternates, and so writes nothing among them.
    """
    shared = root / git.run("rev-parse", "--git-common-dir", folder=root)
    own = copy / ".git"
    environment = {"GIT_DIR": str(own), "GIT_WORK_TREE": str(copy)}
    hashes = ["--object-format=sha256"] * (len(sha) == 64)
    git.run("init", "--quiet", "--template=", *hashes, folder=copy, environment=environment)
    (own / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
    refs = git.run("for-each-ref", "--format=%(objectname) %(refname)", folder=root)
    (own / "packed-refs").write_bytes(os.fsencode(refs + "\n" * bool(refs)))
    if (shared / "shallow").exists():
        shutil.copy(shared / "shallow", own)
    for command in (("update-ref", "--no-deref", "HEAD", sha), ("read-tree", sha)):
        git.run(*command, folder=copy, environment=environment)


def _run_command(command: str, copy: Path, folder: Path) -> int:
    """Run a shell command, with its output on stderr. What pip installs goes into the copy."""
    folder.mkdir(parents=True, exist_ok=True)
    variables = {**git.WITHOUT_HOOK_VARIABLES, "PIP_TARGET": str(copy / PIP_TARGET)}
    process = subprocess.Popen(
        command, shell=True, cwd=folder, env=changed_environment(variables),
        stdin=subprocess.DEVNULL, stdout=2, start_new_session=True, creationflags=CREATION_FLAGS,
    )  # fmt: skip
    with process, contextlib.closing(ProcessGroup(process.pid)):
        return process.wait()
