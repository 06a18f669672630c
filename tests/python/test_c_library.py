"""The installed C library, from programs that are built outside the source tree."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt
from model_files import fixture
from tensortach.backend import c_library
from tensortach.base.errors import UserError
from tensortach.cli.info import info_command

ROOT = Path(__file__).resolve().parents[2]
STRICT = "-Wall -Wextra -Wpedantic -Werror"
INFO = f"{shlex.quote(sys.executable)} -m tensortach info"


def shell(command, folder=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output(command, shell=True, cwd=folder, env=environment, text=True)


@pytest.fixture
def project(core, tmp_path):
    return shutil.copytree(ROOT / "docs/examples/embed", tmp_path / "project")


@pytest.fixture
def prefix(core, tmp_path):
    """The installed files, moved."""
    for part in ("include", "lib"):
        shutil.copytree(c_library.folder() / part, tmp_path / "tensortach" / part)
    return tmp_path / "tensortach"


def check_example(program, **variables):
    command = [program, fixture("float32"), "0", "0", "0", "0"]
    outputs, label, *profile = subprocess.check_output(
        command, env=variables, encoding="utf-8"
    ).splitlines()
    expected = tt.MLP.load(fixture("float32"))([0, 0, 0, 0])
    np.testing.assert_allclose(np.array(outputs.split()[1:], float), expected, rtol=1e-6)
    assert label == 'label: café "🐈"'
    for name in ("request", "mlp layer 0: 4x2 relu float32"):
        assert any(name in line and re.search(r"\b1,?000\b", line) for line in profile)


@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -std=c++17"])
def test_with_the_flags_of_info(project, compiler):
    shell(f'eval "{compiler} {STRICT} main.c $({INFO} --cflags --libs) -o embed"', project)
    check_example(project / "embed")
    refused = subprocess.run([project / "embed", "main.c"], cwd=project, capture_output=True)
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert b"cannot load main.c: it is not a model file" in refused.stderr


@pytest.mark.parametrize("target", ["tensortach", "shared"])
def test_with_cmake_and_no_cpp_compiler(project, prefix, target):
    script = project / "CMakeLists.txt"
    script.write_text(script.read_text().replace("::tensortach", f"::{target}"))
    shell("cmake -B build && cmake --build build", project, CMAKE_PREFIX_PATH=prefix, CXX="false")
    check_example(project / "build/embed")
    assert ("[libtensortach.so.0]" in shell("readelf -d build/embed", project)) == (
        target == "shared"
    )


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_with_pkg_config(project, prefix):
    command = "cc main.c $(pkg-config --cflags --libs tensortach) -o embed"
    path = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    shell(command, project, **path)
    check_example(project / "embed", LD_LIBRARY_PATH=str(prefix / "lib"))
    assert shell("pkg-config --modversion tensortach", **path).strip() == tt.__version__


def test_each_header_stands_alone(prefix):
    for language in ("cc -x c -std=c11", "c++ -x c++ -std=c++11"):
        shell(f"{language} {STRICT} -fsyntax-only -Iinclude include/tensortach/*.h", prefix)


def symbols(arguments, folder):
    lines = shell(f"nm --defined-only --extern-only {arguments}", folder).splitlines()
    return sorted(line.split()[2] for line in lines if len(line.split()) == 3)


def test_the_exported_symbols_are_the_listed_ones(prefix):
    listed = (ROOT / "csrc/exported_symbols.txt").read_text().split()
    assert symbols("-D lib/libtensortach.so.0", prefix) == listed
    headers = "".join(path.read_text() for path in prefix.glob("include/tensortach/*.h"))
    assert sorted(re.findall(r"^TACH_API [^(]*?(\w+)\(", headers, re.MULTILINE)) == listed
    # NVTX's header defines weak symbols, which every user of it shares.
    in_archive = symbols("lib/libtensortach.a", prefix)
    assert [name for name in in_archive if not re.match("tach_|nvtx|.*Nvtx", name)] == []


def test_the_shared_library_needs_only_libc_and_outlives_dlclose(prefix):
    dynamic = shell("readelf -d lib/libtensortach.so.0", prefix)
    needed = set(re.findall(r"NEEDED.*\[(\w+)", dynamic))
    assert {"libc"} <= needed <= {"libc", "libm", "libdl", "libpthread", "ld"}
    assert "NODELETE" in dynamic


def test_info_names_the_cmake_package(core, capsys):
    info_command(cmake_dir=True)
    assert Path(capsys.readouterr().out.strip(), "tensortach-config.cmake").is_file()


def test_a_path_with_a_space_is_quoted(monkeypatch, capsys):
    monkeypatch.setattr(c_library, "folder", lambda: Path("/my files"))
    info_command(cflags=True)
    flags, advice = capsys.readouterr()
    assert (shlex.split(flags), "eval" in advice) == (["-I/my files/include"], True)


def test_a_package_without_the_library_says_so(monkeypatch):
    monkeypatch.setattr(c_library, "folder", lambda: None)
    with pytest.raises(UserError, match="the C library is not installed"):
        info_command(libs=True)
