"""`tensortach profile script.py` leaves a program as it is, however the program ends."""

import json
import os
import signal
import subprocess
import sys

import pytest

from program_profiles import PROFILE, node_at, profiled, saved_profile, write_script
from tensortach.base.errors import InputError
from tensortach.profiling.program.profile import profile_program

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="profiling a program needs Linux"),
    pytest.mark.usefixtures("core"),
]

LOOKS_AROUND = """
import sys, threading
print(__name__, sys.argv, sys.path, threading.active_count(), "numpy" in sys.modules, input())
print(sys.modules["sitecustomize"].OWN, sys.getswitchinterval())
import tensortach as tt
with tt.Timer("own"):
    tt.MLP([2, 2])([0, 0])
print([(node.name, [child.name for child in node.children]) for node in tt.get_profiler().tree()])
sys.exit(7)
"""


def test_a_program_sees_and_does_what_it_would_alone(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("OWN = 'its own sitecustomize'")
    settings = {"input": "typed\n", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    words = ["--save", "two words", "-m"]
    result, profile = profiled(tmp_path, LOOKS_AROUND, "--", *words, status=7, **settings)
    command = [sys.executable, "script.py", *words]
    alone = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **settings)
    assert alone.returncode == profile["exit_status"] == 7
    assert result.stdout.startswith(alone.stdout)
    assert (result.stderr, profile["lost"]) == ("", {})
    assert node_at(profile, "own", "mlp layer 0: 2x2 softmax float32")["calls"] == 1


def test_a_module_that_raises_keeps_its_traceback_and_gets_every_output(tmp_path):
    write_script(tmp_path, "print('its output')\nburn(0.1)\nraise KeyError('its error')")
    options = ["-m", "script", "--json", "--trace", "trace.json", "--html", "page.html"]
    result = subprocess.run([*PROFILE, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "its output" in result.stderr
    assert result.stderr.endswith("KeyError: 'its error'\n")
    assert json.loads(result.stdout)["hotspots"][0]["name"] == "burn"
    rows = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"burn"} < {row["name"] for row in rows}
    assert {"script", "MainThread, sampled"} <= {r["args"]["name"] for r in rows if r["ph"] == "M"}
    assert "burn" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_program_that_is_terminated_at_once_still_has_its_profile(tmp_path):
    write_script(tmp_path, "import os, signal\nburn(0.04)\nos.kill(os.getpid(), signal.SIGTERM)")
    done = subprocess.run([*PROFILE, "script.py"], cwd=tmp_path, capture_output=True, check=False)
    assert b"burn script.py:" in done.stdout


@pytest.mark.parametrize(
    ("send", "number"),
    [("killpg", signal.SIGINT), ("kill", signal.SIGINT), ("kill", signal.SIGTERM)],
)
def test_an_interrupted_program_still_has_its_profile(tmp_path, send, number):
    write_script(tmp_path, "burn(0.1)\nprint('ready', flush=True)\ntime.sleep(60)")
    with subprocess.Popen(
        [*PROFILE, "script.py", "--save", "profile.json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        assert command.stdout.readline() == b"ready\n"
        getattr(os, send)(command.pid, number)
        assert b"burn script.py:" in command.communicate(timeout=50)[0]
    assert command.returncode == 128 + number
    assert node_at(saved_profile(tmp_path), "burn")["cpu_s"] == pytest.approx(0.1, abs=0.03)


def test_what_could_not_be_collected_is_counted(tmp_path):
    source = """
        import signal, subprocess, sys
        subprocess.run(["true"])
        subprocess.run([sys.executable, "-I", "-c", ""])
        subprocess.run([sys.executable, "-c", "import time; time.sleep(0.1)"])
        burn(0.1)
        time.sleep(2)
        signal.raise_signal(signal.SIGKILL)
    """
    result, profile = profiled(tmp_path, source, status=137)
    assert profile["lost"] == {"unfinished_processes": 1, "unprofiled_processes": 2}
    assert "Killed processes" in result.stdout
    assert node_at(profile, "script.py", "burn")["cpu_s"] == pytest.approx(0.1, abs=0.03)
    assert node_at(profile, "python -c")["total_s"] > 0.05


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "cannot run absent.py: No such file"),
        (["script.py", "--runtime", "torch"], "--runtime is for a model"),
        (["script.py", "--epochs", "3"], "--epochs. A program's own arguments go after --"),
        (["-m", "script", "-v"], "-v. A program's own arguments go after --"),
        (["model.onnx", "--epochs", "3"], "--epochs. See `tensortach profile -h`"),
        (["model.onnx", "--memory"], "--memory is for a program"),
        (["script.py", "--trace", "script.py"], "it is an input of this run"),
        (["script.py", "--trace", "a.json", "--save", "a.json"], "the results go there too"),
    ],
)
def test_a_wrong_command_is_refused_before_the_program_runs(tmp_path, words, message):
    write_script(tmp_path, "print('it ran')")
    result = subprocess.run([*PROFILE, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="needs Linux"):
        profile_program(["script.py"])


def test_a_program_with_a_wakeup_fd_gets_only_its_own_signals(tmp_path):
    source = """
        import os, signal

        reader, writer = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.set_wakeup_fd(writer)
        child = os.fork()
        burn(0.2)
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
        signal.raise_signal(signal.SIGUSR1)
        assert list(os.read(reader, 100)) == [signal.SIGUSR1]
    """
    _, profile = profiled(tmp_path, source)
    hottest = profile["hotspots"][0]
    assert (hottest["name"], hottest["cpu_s"]) == ("burn", pytest.approx(0.4, abs=0.15))


def test_a_process_pool_imports_nothing_for_the_profile(tmp_path):
    source = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor

        def loaded():
            return {"numpy", "tensortach"} & set(sys.modules)

        if __name__ == "__main__":
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                assert pool.submit(loaded).result() == loaded() == set()
    """
    _, profile = profiled(tmp_path, source)
    assert node_at(profile, "process pool job")["calls"] == 1


@pytest.mark.parametrize(("callee", "rows"), [("down", 5), ("other", 51)])
def test_the_table_shows_a_deep_stack(tmp_path, callee, rows):
    source = f"""
        def down(depth):
            return {callee}(depth - 1) if depth else burn(0.1)

        def other(depth):
            return down(depth)

        down(60)
    """
    result, _ = profiled(tmp_path, source)
    lines = result.stdout.partition("\ntree ")[2].partition("\n\n")[0].splitlines()[1:]
    names = [line.split()[0] for line in lines if not line.split()[0][0].isdigit()]
    assert names[:4] == ["script.py", "MainThread", "<module>", "down"]
    assert len(names) + ("more rows" in lines[-1]) == rows
