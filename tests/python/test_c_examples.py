"""The C programs that run a converted policy and a voice detector."""

import os
import runpy
import struct
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import torch

import tensortach as tt
from manual_pages import ROOT, blocks
from onnx_graphs import assert_within_1e5, normal_rows, text_model
from profiling_helpers import built


def run(name, *arguments, text=""):
    command = [built(f"example_{name}"), *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_the_manuals_policy_agrees_with_torch(exit_status):
    files = {block.file: block.code for block in blocks(ROOT / "docs/embedding.md")}
    assert files["run_policy.c"] == (ROOT / "docs/examples/run_policy.c").read_text()
    assert len(files["run_policy.c"].splitlines()) < 40
    Path("policy.py").write_text(files["policy.py"])
    assert exit_status("convert", "policy.py:build", "policy.safetensors") == 0
    observations = 5 * normal_rows(200, 6)  # Many are clipped.
    done = run("run_policy", text=" ".join(map(str, observations.ravel())))
    with torch.no_grad():
        wanted = runpy.run_path("policy.py")["build"]()(torch.from_numpy(observations))
    assert (done.returncode, done.stderr) == (0, "")
    assert_within_1e5(np.loadtxt(done.stdout.splitlines()), wanted)
    for text in ("1 2 3", "1,2,3,4,5,6"):
        done = run("run_policy", text=text)
        assert (done.returncode, done.stderr) == (1, "an observation is 6 numbers\n")


@pytest.fixture(scope="module")
def loudness(tmp_path_factory):
    """A stand-in for the detector, whose probability is the frame's largest sample."""
    model = text_model(
        "(float[1, 576] x) => (y) { frame = Slice(x, a, b, axis) y = ReduceMax(frame) }",
        a=[64],
        b=[576],
        axis=[1],
    )
    tt.Graph.from_model(model).save(path := tmp_path_factory.mktemp("vad") / "loudness.safetensors")
    return path


def chunk(name, content, size=None):
    padding = bytes(len(content) % 2)
    return name + struct.pack("<I", len(content) if size is None else size) + content + padding


def format_chunk(tag=1, channels=1, rate=16000, bits=16, more=b""):
    return chunk(b"fmt ", struct.pack("<HHIIHH", tag, channels, rate, 0, 0, bits) + more)


def riff(*chunks):
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


# A level for each frame of 32 ms. The first pause is too short to end a segment.
LEVELS = [0, 0.4, 0.9, 0, 0, 0.9, 0.4, 0, 0, 0, 0, 0, 0, 0.9]
SAMPLES = (np.repeat(LEVELS, 512)[:-256] * 32768).astype("<i2").tobytes()
DATA, LOUD = chunk(b"data", SAMPLES), chunk(b"LIST", b"\x7f" * 4001)


@pytest.mark.parametrize(
    "chunks",
    [
        (format_chunk(), DATA),
        (LOUD, format_chunk(more=bytes(2)), LOUD, DATA, LOUD),
        (format_chunk(0xFFFE, more=struct.pack("<HHIH14x", 22, 16, 4, 1)), DATA),
        (format_chunk(), chunk(b"data", SAMPLES, size=2**32 - 1)),
        (format_chunk(), chunk(b"data", SAMPLES, size=0)),
    ],
    ids=["plain", "other chunks", "extensible", "piped", "unfinished"],
)
def test_the_detector_reads_wav_files_as_programs_save_them(loudness, tmp_path, chunks):
    (path := tmp_path / "sound.wav").write_bytes(riff(*chunks))
    done = run("detect_speech", loudness, path)
    assert (done.returncode, done.stdout) == (0, "0.064 0.224\n0.416 0.432\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (riff(format_chunk(rate=44100), DATA), "16-bit PCM at 44100 Hz"),
        (riff(format_chunk(channels=2), DATA), "with 2 channel"),
        (riff(format_chunk(bits=24), DATA), "24-bit PCM"),
        (riff(format_chunk(tag=3, bits=32), DATA), "32-bit float"),
        (riff(DATA, format_chunk()), "its samples come before their format"),
        (riff(format_chunk(), chunk(b"LIST", b"", size=2**32 - 1)), "it ends before its samples"),
        (b"ID3" + SAMPLES, "it is not a WAV file"),
        (b"", "it is not a WAV file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_detector_names_what_it_cannot_read(loudness, tmp_path, content, cause):
    (path := tmp_path / "sound.wav").write_bytes(content)
    done = run("detect_speech", loudness, path)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_the_detector_refuses_another_model():
    done = run("detect_speech", ROOT / "tests/fixtures/version-1-int8.safetensors", "sound.wav")
    assert done.returncode == 1
    assert "--shape input=1x576" in done.stderr


SILERO_ON_ONNX_RUNTIME = """
import sys, numpy, silero_vad, torch
sound = torch.from_numpy(numpy.frombuffer(sys.stdin.buffer.read(), "<i2") / numpy.float32(32768))
model = silero_vad.load_silero_vad(onnx=True)
options = {"speech_pad_ms": 0, "min_speech_duration_ms": 0}
for segment in silero_vad.get_speech_timestamps(sound, model, **options):
    print(f"{segment['start'] / 16000:.3f} {segment['end'] / 16000:.3f}")
"""


@pytest.mark.downloads
def test_the_voice_detection_page_finds_the_segments_of_onnx_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("tensortach").symlink_to(ROOT)
    page = blocks(ROOT / "docs/voice-detection.md")
    for line in "".join(block.code for block in page if block.language == "sh").splitlines():
        # The flags of a library whose path has a space are quoted, for `eval`.
        script = f'eval "{line}"' if "--cflags" in line else line
        printed = subprocess.check_output(["sh", "-c", script], text=True)
    with wave.open("speech.wav") as sound:
        wanted = subprocess.check_output(
            [sys.executable, "-c", SILERO_ON_ONNX_RUNTIME],
            input=sound.readframes(sound.getnframes()),
            env=os.environ | {"PYTHONPATH": "silero"},
        )
    assert printed == wanted.decode()
    assert len(printed.splitlines()) == 2
