"""Writes the recommended candidate as it was measured, with a script that loads it."""

import re
import shutil
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, expanded
from tensortach.data.inputs import Feed
from tensortach.data.texts import TOKENIZER_FILE
from tensortach.graph.pooling import mask_name
from tensortach.models.onnx_rewrite import call_here
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.workload import WorkerSpec
from tensortach.runtimes.adapter import Script

_SCRIPT = '''"""Loads the model with the settings that tensortach measured: {settings}.

`load({parameters})` returns a function from a dict of arrays by input name to a list of outputs.
"""

{standard}from pathlib import Path

import numpy as np
{imports}

HERE = Path(__file__).parent
INPUTS = {inputs!r}
{helpers}

def load({parameters}):
{body}

    return {result}
{main}'''
_FIRST_STATE = """\
# The outputs that feed inputs, by position. Each `load` keeps its own state, so a feed needs none.
STATE = {state!r}


def first_state():
    sample = np.load(HERE / "sample.npz")
    return {{name: sample[name] for name in STATE.values()}}
"""
_WITH_STATE = """

def with_state(run):
    state = first_state()

    def step(feed):
        outputs = run(feed | state)
        state.update({name: outputs[position] for position, name in STATE.items()})
        return [output for at, output in enumerate(outputs) if at not in STATE] or outputs

    return step
"""
_WITH_POOLING = """

def with_pooling(run):
    def embed(feed):
        tokens = run(feed)[0]
        vectors = {vectors}
        return [vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)]

    return embed
"""
_MAIN = """

if __name__ == "__main__":  # python run.py [INPUTS.npz [OUTPUTS.npz]]
    outputs = load()(dict(np.load(sys.argv[1] if sys.argv[1:] else HERE / "sample.npz")))
    if sys.argv[2:]:
        np.savez(sys.argv[2], *outputs)
    else:
        print(*outputs, sep="\\n")
"""


def checked_folder(folder: StrPath) -> Path:
    """Returns the folder's path, if an export can be written there and would replace nothing."""
    path = expanded(folder).absolute()
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"cannot export to {folder}: it must be a new or an empty folder")
        tempfile.TemporaryFile(dir=next(at for at in (path, *path.parents) if at.exists())).close()
    except OSError as error:
        raise InputError(f"cannot export to {folder}: {error.strerror}") from error
    return path


def export(converter: ModelConverter, spec: WorkerSpec, folder: Path) -> str:
    """Returns what of the user's code the script must be given, such as "module", if anything.

    The files are written in a scratch folder first, so that a refusal leaves nothing.
    """
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        call = call_here if spec.why_not_picklable else converter.isolate
        missing: str = call(_write, spec, converter.model.options.pooling, Path(scratch))
        if (dataset := converter.model.dataset) is not None and dataset.tokenizer:
            (Path(scratch) / TOKENIZER_FILE).write_text(dataset.tokenizer.to_str(), "utf-8")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for file in Path(scratch).iterdir():
                shutil.move(file, folder)
        except OSError as error:
            raise InputError(f"cannot write {folder}: {error.strerror or error}") from error
    return missing


def _write(spec: WorkerSpec, pooling: str | None, folder: Path) -> str:
    runtime, feed = spec.runtime.load(), spec.batch.load()
    session = runtime.load(spec.model.load(), spec.setup)
    session.bind(feed)  # Some sessions import the model only now.
    np.savez(folder / "sample.npz", **feed)
    script: Script = session.export(folder)
    (folder / "run.py").write_text(_source(script, spec, feed, pooling), "utf-8")
    return script.parameters


def _source(script: Script, spec: WorkerSpec, feed: Feed, pooling: str | None) -> str:
    helpers, result = _FIRST_STATE.format(state=dict(spec.state)) * bool(spec.state), "run"
    if pooling and script.needs_pooling:
        kept = "tokens"
        if mask := mask_name(list(feed)):
            kept = f"(tokens * feed[{mask!r}][..., None].astype(tokens.dtype))"
        vectors = "tokens[:, 0]" if pooling == "cls" else f"{kept}.sum(axis=1)"
        helpers, result = helpers + _WITH_POOLING.format(vectors=vectors), "with_pooling(run)"
    if spec.state and not script.keeps_state:
        helpers, result = helpers + _WITH_STATE, f"with_state({result})"
    body = re.sub(r"\n{3,}", "\n\n", textwrap.dedent(script.body).strip())
    return _SCRIPT.format(
        settings=f"{spec.setup.precision}, batch {spec.batch_size}",
        parameters=script.parameters,
        standard="" if script.parameters else "import sys\n",
        imports=script.imports,
        inputs=list(feed),
        helpers=helpers,
        body=textwrap.indent(body, "    "),
        result=result,
        main="" if script.parameters else _MAIN,
    )
