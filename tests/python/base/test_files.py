import os

import numpy as np
import pytest

import tensortach as tt
from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.base.files import check_writable, write_atomically


def test_folders_are_made_and_links_and_modes_are_kept(tmp_path):
    target, link = tmp_path / "a/b/file", tmp_path / "link"
    write_atomically(target, b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    target = tmp_path / "file"
    target.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ValueError, match=r"cannot write .*file: No space left"):
        write_atomically(target, b"new")
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_bytes() == b"old"


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(ValueError, match="Is a directory"):
        write_atomically(tmp_path, b"")


def test_a_name_that_starts_with_a_tilde_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlp, layer, profiler = tt.MLP([3, 2]), tt.Linear(3, 2), tt.Profiler()
    check_writable("~old.json", ["~old.onnx"])
    mlp.to_onnx("~old.onnx")
    np.save("~old.npy", np.ones((4, 3)))
    assert bench.count("~old.onnx", "~old.npy").macs == 24
    layer.save("~old.safetensors")
    layer.load("~old.safetensors")
    profiler.record("region", 1)
    profiler.save_json("~old.json")
    profiler.merge("~old.json")
    assert profiler.get("region").calls == 2
    with pytest.raises(InputError, match="no such Python file"):
        bench.count("~old.py:model")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs a named pipe")
@pytest.mark.parametrize(
    "read",
    [
        tt.MLP.load,
        tt.MLP.from_model,
        tt.Linear(3, 2).load,
        lambda path: bench.count(tt.MLP([3, 2]), path),
        lambda path: bench.load_benchmark_info(path),
    ],
)
def test_a_pipe_is_refused_without_waiting(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: it is not a regular file"):
        read(tmp_path / "pipe")


def test_the_python_file_of_a_model_counts_as_an_input(tmp_path):
    (script := tmp_path / "net.py").touch()
    with pytest.raises(InputError, match="it is an input"):
        check_writable(script, [f"{script}:model"])


def test_an_errors_message_spells_out_a_terminal_escape():
    with pytest.raises(InputError, match=r"a\\x1b\[2J") as raised:
        tt.MLP.load("a\x1b[2J.safetensors")
    assert str(raised.value).isprintable()
