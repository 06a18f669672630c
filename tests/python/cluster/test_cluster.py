"""Sweeps on a real Dask cluster, on loopback."""

import contextlib
import csv
import json
import logging
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import cluster_calls as calls
from tensortach import bench
from tensortach.cluster import client as cluster
from tensortach.cluster import host as cluster_host
from tensortach.compat.sweep import sweep as _sweep

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")

SMALL = [8], ["float32"], [[4, 3]]
SWEEP = "sweep", "--model-size", "4x3", "--batch-size", "8", "--precision", "int8"


def local_cluster(n_workers):
    return distributed.LocalCluster(
        host="127.0.0.1",
        processes=True,
        dashboard_address="127.0.0.1:0",
        n_workers=n_workers,
        threads_per_worker=1,
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def _client():
    with pytest.MonkeyPatch.context() as patch:
        # A nanny leaves its variables in the process that starts it, and later tests run here.
        for name in (*cluster_host.DASK_VARIABLES, "PYTHONHASHSEED"):
            patch.setenv(name, "")
            patch.delenv(name)
        patch.setenv("MKL_NUM_THREADS", "3")
        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 1}),
            local_cluster(2) as local,
            distributed.Client(local, set_as_default=False) as client,
        ):
            yield client


@pytest.fixture
def client(_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _client.wait_for_workers(2, timeout=120)
    return _client


def measure(client, *groups):
    outcomes = {}
    cluster.measure_on_cluster(client, groups, outcomes.update)
    return outcomes


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def on_workers(client, statement, undo):
    """Run statements on each worker, where `number` tells them apart."""

    def run(text):
        for number, address in enumerate(sorted(client.nthreads())):
            client.run(lambda *given: exec(*given), text, {"number": number}, workers=[address])

    run(statement)
    try:
        yield
    finally:
        run(undo)


def as_two_hosts(client):
    return on_workers(
        client,
        "import socket; socket.gethostname = lambda: ['=first', 'second'][number]",
        "import socket, _socket; socket.gethostname = _socket.gethostname",
    )


def test_the_command_spreads_models_over_hosts(client, exit_status, capsys):
    flags = "--model-size", "4x5x3", "--precision", "float32", "--enable-profiling"
    flags += "--html", "page.html"
    with as_two_hosts(client):
        assert exit_status(*SWEEP, *flags, "--scheduler", client.scheduler.address) == 0
    assert "second" in capsys.readouterr().out
    assert "; second: " in Path("page.html").read_text(encoding="utf-8").replace("<dd>", "; ")
    rows = list(csv.DictReader(Path("benchmarks/benchmark_results.csv").read_text().splitlines()))
    assert list(rows[0])[-3:] == ["energy_source", "machine", "profiling_report"]
    assert [(row["layer_sizes"], row["precision_mode"], row["machine"]) for row in rows] == [
        ("4x3", "int8", "'=first"),
        ("4x3", "float32", "'=first"),
        ("4x5x3", "int8", "second"),
        ("4x5x3", "float32", "second"),
    ]
    here = bench.benchmark_one_setup([4, 5, 3], None, "float32", 8, 256, 1)
    assert float(rows[3]["final_train_accuracy"]) == here["final_train_accuracy"]
    assert json.loads(Path(rows[3]["profiling_report"]).read_text())["tree"]


def test_two_sweeps_take_turns_on_a_host(client):
    with ThreadPoolExecutor(2) as pool:
        sweeps = [pool.submit(measure, client, {0: calls.interval}) for _ in range(2)]
    first, second = sorted(sweep.result()[0].value for sweep in sweeps)
    assert first[1] <= second[0]


def test_a_row_has_the_users_variables_only_and_a_crash_costs_one_row(client):
    shipped = dask.config.get("distributed.nanny.pre-spawn-environ")
    assert {name: str(value) for name, value in shipped.items()} == cluster_host.DASK_VARIABLES
    outcomes = measure(client, {0: calls.crash, 1: calls.environment})
    assert "signal 9" in outcomes[0].failure
    at_start = psutil.Process().environ()
    own = {name: "1" for name in shipped if at_start.get(name) == "1"} | {"MKL_NUM_THREADS": "3"}
    assert {name: value for name, value in outcomes[1].value.items() if name in shipped} == own
    assert set(client.run(lambda: os.environ["OMP_NUM_THREADS"]).values()) == {"1"}


def test_a_variable_that_the_user_set_to_dasks_value_is_kept(monkeypatch):
    monkeypatch.setattr(psutil.Process, "environ", lambda self: {"OMP_NUM_THREADS": "1"})
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    removed = cluster_host._without_dask_variables(has_nanny=True)
    assert ("OMP_NUM_THREADS" in removed, "MKL_NUM_THREADS" in removed) == (False, True)


def test_ctrl_c_keeps_rows_and_stops_the_host(client, tmp_path, monkeypatch):
    marker, receive_outcomes, kept = tmp_path / "pids", cluster._Run.receive_outcomes, {}

    def interrupted(run):
        if marker.exists() and kept:
            monkeypatch.setattr(cluster._Run, "receive_outcomes", receive_outcomes)
            raise KeyboardInterrupt
        receive_outcomes(run)

    monkeypatch.setattr(cluster._Run, "receive_outcomes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cluster.measure_on_cluster(
            client, [{0: int, 1: partial(calls.hang_once, marker)}], kept.update
        )
    assert (kept[0].value, kept[1]) == (0, None)
    wait_for(lambda: has_ended(int(marker.read_text().split()[0])))


@pytest.mark.parametrize(
    ("statement", "undo", "message"),
    [
        ("tt.was, tt.__version__ = tt.__version__, '0.0'", "tt.__version__ = tt.was", "has .* 0.0"),
        (
            "sys.was, sys.modules['tensortach'] = tt, None",
            "sys.modules['tensortach'] = sys.was",
            "cannot import tensortach",
        ),
    ],
    ids=["version", "missing"],
)
def test_an_unfit_worker_is_named(client, statement, undo, message):
    start = "import sys; tt = sys.modules.get('tensortach'); "
    with (
        on_workers(client, f"import tensortach; {start}{statement}", start + undo),
        pytest.raises(ValueError, match=f"the Dask worker tcp://127.0.0.1:.* {message}"),
    ):
        bench.run_benchmarks(*SMALL, scheduler=client)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the next row waits for the orphan")
def test_a_killed_workers_model_moves_whole_to_another_host(client, tmp_path):
    marker, hosts_seen, outcomes = tmp_path / "pids", [], {}

    def keep(news):
        hosts_seen.append({outcome.host for outcome in news.values() if outcome})
        outcomes.update(news)

    group = {0: int, 1: partial(calls.hang_once, marker)}
    with as_two_hosts(client), ThreadPoolExecutor(1) as pool:
        sweep = pool.submit(cluster.measure_on_cluster, client, [group], keep)
        wait_for(lambda: sweep.done() or (marker.exists() and outcomes))
        measuring, worker = map(int, marker.read_text().split())
        os.kill(worker, signal.SIGKILL)
        sweep.result()
    assert has_ended(measuring)
    assert (outcomes[0].value, outcomes[1].value) == (0, "again")
    assert (hosts_seen[0], hosts_seen[-1]) == ({"=first"}, {"second"})
    assert all(len(hosts) == 1 for hosts in hosts_seen)


def test_a_model_that_fails_for_good_loses_no_finished_row(client, monkeypatch):
    def with_a_deadly_row(scheduler, groups, keep):
        groups[0][1] = calls.kill_worker
        cluster.measure_on_cluster(scheduler, groups, keep)

    monkeypatch.setattr(_sweep, "measure_on_cluster", with_a_deadly_row)
    with pytest.warns(RuntimeWarning, match="4x3_batch9_float32 failed: each Dask worker .* died"):
        path, rows = bench.run_benchmarks([8, 9], *SMALL[1:], scheduler=client)
    assert [(row["batch_size"], row["machine"]) for row in rows] == [(8, socket.gethostname())]
    assert len(path.read_text().splitlines()) == 2
    assert client.status == "running"


def test_no_workers_and_a_lost_scheduler(exit_status, capsys, monkeypatch):
    with local_cluster(0) as empty, ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(cluster, "_WITHOUT_WORKERS_S", 0.1)
            assert exit_status(*SWEEP, "--scheduler", empty.scheduler_address) == 2
        assert "no worker" in capsys.readouterr().err
        sweep = pool.submit(bench.run_benchmarks, *SMALL, scheduler=empty.scheduler_address)
        wait_for(lambda: len(empty.scheduler.client_comms) == 1)
        time.sleep(0.3)
        empty.close()
        with pytest.raises(ValueError, match="Dask scheduler"):
            sweep.result()


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler(listens, exit_status, capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert exit_status(*SWEEP, "--scheduler", address) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot reach a Dask scheduler at {address}" in line


def test_a_bad_scheduler_or_a_missing_extra(exit_status, capsys, monkeypatch):
    for bad in ("", 8786):
        with pytest.raises(ValueError, match="scheduler must be an address"):
            bench.run_benchmarks(*SMALL, scheduler=bad)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert exit_status(*SWEEP, "--scheduler", "") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "[cluster]" in line


def test_a_result_that_times_out_is_waited_for_on_python_3_10_too(client, monkeypatch):
    """There, asyncio's TimeoutError is not the built-in one."""
    old_error = type("TimeoutError", (Exception,), {})
    monkeypatch.setattr(cluster, "asyncio", SimpleNamespace(TimeoutError=old_error))
    result, errors = distributed.Future.result, [old_error()]

    def late_once(future, timeout=None):
        if errors:
            raise errors.pop()
        return result(future, timeout)

    monkeypatch.setattr(distributed.Future, "result", late_once)
    outcome = measure(client, {0: int})[0]
    assert (outcome.value, outcome.failure, errors) == (0, None, [])
