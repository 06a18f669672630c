"""Samples of several shapes, text, state and constants, as `load_model` hands them on."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch

from onnx_graphs import cell, normal_rows, parsed
from tensortach.base.errors import InputError, MissingExtraError
from tensortach.models.loading import load_model
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.onnx_io.reading import graph_inputs, read_onnx
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Setup
from text_models import WORDS, encoder, saved_with_tokenizer


def samples(*lengths):
    return [
        {"input_ids": np.arange(2, 2 + n), "attention_mask": np.ones(n, np.int64)} for n in lengths
    ]


def in_order(model):
    return model.dataset.take(model.dataset.order)


def in_folder(items, folder):
    for number, item in enumerate(items):
        np.savez(folder / f"{5 * number}.npz", **item)
    return folder


@pytest.mark.parametrize("kind", ["list", "generator", "folder"])
def test_a_batch_is_padded_to_its_own_longest_sample(kind, tmp_path):
    items = samples(2, 3, 5, 1)
    data = {"list": items, "generator": iter(items), "folder": in_folder(items, tmp_path)}[kind]
    rows = in_order(load_model(encoder(), data))
    first, second = rows.batches(2)
    assert first["input_ids"].tolist() == [[2, 3, 0], [2, 3, 4]]
    assert second["attention_mask"].tolist() == [[1, 1, 1, 1, 1], [1, 0, 0, 0, 0]]
    assert rows.free_axes == {"input_ids": {1: "length"}, "attention_mask": {1: "length"}}
    assert rows.typical_batch(1)["input_ids"].shape == (1, 3)


@pytest.mark.parametrize(
    "names", [("ids mask", "mask ids"), ("input_ids attention_mask", "input_ids token_type_ids")]
)
def test_position_cannot_give_an_input_another_array_in_some_files(names, tmp_path):
    items = [dict.fromkeys(keys.split(), np.ones(3, np.int64)) for keys in names]
    with pytest.raises(InputError, match=r"of .*5\.npz, but .* name the arrays as the inputs"):
        load_model(encoder(), in_folder(items, tmp_path))


def test_a_generator_that_reuses_its_buffer():
    def frames(buffer):
        for value in range(3):
            buffer[:] = value
            yield buffer

    rows = in_order(load_model(lambda x: x, frames(np.zeros(2, np.float32))))
    assert rows.batch(3)["x"].tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("lengths", [(2, 3), (3, 3)])
def test_shapes_are_fixed_only_if_the_samples_agree(lengths, tmp_path):
    model = load_model(encoder(), samples(*lengths))
    path = model.as_format("onnx", ConversionTarget(model.rows, 1, tmp_path))
    length = graph_inputs(read_onnx(path))[0].type.tensor_type.shape.dim[1]
    assert length.dim_value == (3 if lengths == (3, 3) else 0)


def test_text_finds_the_tokenizer_beside_the_model(tmp_path):
    (text := tmp_path / "text.txt").write_bytes(b"\xef\xbb\xbfa cat, sat\r\n\r\ndog\r\n")
    model = load_model(saved_with_tokenizer(tmp_path), text)
    ids = [WORDS.index(word) for word in ("a", "cat", "[UNK]", "sat", "dog", *["[PAD]"] * 3)]
    assert in_order(model).batch(2)["input_ids"].ravel().tolist() == ids
    assert any("1 blank line" in note for note in model.dataset.notes)
    fixed = load_model(tmp_path / "model.onnx", ["a cat sat", "dog"], "input_ids=1x2")
    assert in_order(fixed).batch(2)["attention_mask"].tolist() == [[1, 1], [1, 0]]


def test_a_missing_package_is_not_blamed_on_the_tokenizers_file(tmp_path, monkeypatch):
    path = saved_with_tokenizer(tmp_path)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MissingExtraError, match=r"^tokenizers is not installed: .*\[hf\]"):
        load_model(path, ["a cat sat"])


def test_text_without_a_tokenizer_and_a_table_of_ids(tmp_path):
    (text := tmp_path / "text.txt").write_text("a cat sat\nthe dog\n")
    with pytest.raises(InputError, match="give --tokenizer"):
        load_model(encoder(), text)
    with pytest.raises(InputError, match="is no tokenizer"):
        load_model(encoder(), text, tokenizer=text)
    for lines in (
        ["1 + 2 = 3, 4", "5 of 6", "the cat"],
        ["2 cats sat on a mat", "3 dogs sat on a mat"],
    ):
        text.write_text("\n".join(lines))
        assert load_model(saved_with_tokenizer(tmp_path), text).options.data.lines == lines
    text.write_text("2 3 4\n3 4 5\n")
    model = load_model(saved_with_tokenizer(tmp_path), text, values={"attention_mask": 1})
    assert in_order(model).batch(1)["input_ids"].tolist() == [[2, 3, 4]]


def test_a_constant_follows_each_samples_length():
    model = load_model(encoder(), [[2, 3], [4]], values={"attention_mask": 1})
    assert in_order(model).batch(2)["attention_mask"].tolist() == [[1, 1], [1, 0]]


def test_a_setting_becomes_part_of_the_graph_that_every_runtime_loads(tmp_path):
    graph = parsed("(float[batch, 2] x, float gain) => (float[batch, 2] y)", "y = Mul(x, gain)")
    model = load_model(graph, np.ones((4, 2)), values={"gain": 3})
    path = model.as_format("onnx", ConversionTarget(model.rows, 1, tmp_path))
    function, arguments = RUNTIMES["onnxruntime"].load(path, Setup()).bind(model.rows.batch(1))
    assert list(arguments[1]) == ["x"]
    assert function(*arguments)[0].tolist() == [[3, 3]]


def test_a_sequence_keeps_its_order_and_a_batch_cuts_it_into_parts():
    frames = np.repeat(np.arange(6.0), 3).reshape(6, 3)
    rows = load_model(cell(), frames, state={"new_h": "h"}).rows
    assert rows.state == {1: "h"}
    assert [feed["x"][:, 0].tolist() for feed in rows.batches(2)] == [[0, 3], [1, 4], [2, 5]]
    assert rows.batch(2)["h"].tolist() == [[0] * 32] * 2


class Summing(torch.nn.Module):
    def forward(self, x, total):
        return {"y": 2 * (total + x), "new_total": total + x}


def summing(x, total):
    return 2 * (total + x), total + x


SUMMING = parsed(
    "(float[batch, 3] x, float[batch, 3] total) => (float[batch, 3] y, float[batch, 3] new_total)",
    "new_total = Add(total, x) y = Add(new_total, new_total)",
)


@pytest.mark.parametrize(
    ("source", "output", "name"),
    [
        *((SUMMING, "new_total", name) for name in ("tensortach", "onnxruntime", "openvino")),
        (Summing(), "new_total", "torch"),
        (summing, "1", "python"),
    ],
)
def test_every_runtime_feeds_state_back(source, output, name, tmp_path):
    frames, runtime = normal_rows(5, 3), RUNTIMES[name]
    model = load_model(source, frames, "total=1x3", state={output: "total"})
    target = ConversionTarget(model.rows, 1, tmp_path)
    session = runtime.load(
        model.as_format(runtime.format_for(model.native_format), target), Setup()
    )
    for _ in range(2):  # Each starts afresh.
        function, arguments, outputs = session.calls(model.rows.batch(1), model.rows.state)
        with session.running():
            steps = [np.array(outputs(function(*arguments(f)))) for f in model.rows.batches(1)]
        np.testing.assert_allclose(np.array(steps)[:, 0, 0], 2 * frames.cumsum(0), atol=1e-5)
        np.testing.assert_allclose(steps[-1][1, 0], frames.sum(0), atol=1e-5)


def undeclared(result):
    graph = parsed("(float[1, 3] x, float[1, n] h) => (float[a, b] y)", result)
    graph.graph.output[0].ClearField("type")
    return graph


@pytest.mark.parametrize(
    ("source", "output", "found"),
    [
        (undeclared("y = Concat<axis=1>(h, x)"), "y", r"float32 \(1, 6\)"),
        (undeclared("y = Cast<to=11>(h)"), "y", r"float64 \(1, 3\)"),
        (lambda x, h: (x, h[0]), "1", r"float32 \(3,\)"),
        (lambda x, h: (x, h > 0), "1", r"bool \(1, 3\)"),
    ],
)
def test_state_must_keep_its_shape_and_type(source, output, found):
    cause = rf"'{output}' is {found}, so it cannot feed the state 'h', which is float32 \(1, 3\)"
    with pytest.raises(InputError, match=cause):
        load_model(source, normal_rows(5, 3), "h=1x3", state={output: "h"})


def test_python_state_may_be_promoted_and_may_hold_the_whole_batch():
    def step(x, h):
        return x, h + x.astype(np.float64).reshape(h.shape)

    model = load_model(step, normal_rows(8, 3), "h=1x4x3", batch_size=4, state={"1": "h"})
    assert model.rows.batch(4)["h"].shape == (1, 4, 3)


@pytest.mark.parametrize(
    ("text", "labels"), [("cat\ndog\nsat", "labels.npy"), ("cat\n\ndog\nsat", "labels.txt")]
)
def test_a_spare_label_does_not_shift_the_others(text, labels, tmp_path):
    (tmp_path / "text.txt").write_text(text)
    np.save(tmp_path / "labels.npy", [0, 1, 2, 3])
    (tmp_path / "labels.txt").write_text("0\n1\n2\n3\n")
    with pytest.raises(InputError, match="4 labels for the 3 rows"):
        load_model(saved_with_tokenizer(tmp_path), tmp_path / "text.txt", labels=tmp_path / labels)


def test_text_in_a_column_or_with_a_broken_character(tmp_path):
    path, lines = saved_with_tokenizer(tmp_path), ["a cat", "dog"]
    for column in (np.array(lines), pd.Series(lines, index=[7, 3])):
        assert load_model(path, column).options.data.lines == lines
    with pytest.raises(InputError, match="text 2 of the data cannot be tokenized"):
        load_model(path, ["cat", "dog\udc80"])


def test_a_table_of_sentences_says_how_it_is_read(tmp_path):
    (table := tmp_path / "queries.csv").write_text("query,label\na cat,1\nthe dog,0\n")
    path = saved_with_tokenizer(tmp_path)
    with pytest.raises(InputError, match="give --tokenizer"):
        load_model(path, table)
    notes = load_model(path, table, tokenizer=tmp_path).dataset.notes
    assert any("columns are tokenized too" in note for note in notes)


def test_an_uncut_or_unscaled_recording_gets_a_note():
    def notes(frames):
        model = load_model(cell(), frames, state={"new_h": "h"})
        return " ".join([*model.notes, *model.dataset.notes])

    assert "one step of the sequence" in notes(np.ones(3))
    assert "int16 values as float32, not scaled" in notes(np.ones((4, 3), np.int16))
    assert not notes(np.ones((4, 3)))


@pytest.mark.parametrize("labelled", [0, 1])
def test_labels_in_only_some_samples_are_refused(labelled, tmp_path):
    items = samples(2, 3)
    items[labelled]["label"] = np.array(1)
    with pytest.raises(InputError, match=r"only one of .*5\.npz and .*0\.npz has a label"):
        in_order(load_model(encoder(), in_folder(items, tmp_path)))


def test_a_mask_shorter_than_its_tokens_is_refused(tmp_path):
    items = samples(2, 4)
    items[1]["attention_mask"] = np.ones(3, np.int64)
    with pytest.raises(InputError, match="4 long in 'input_ids', but only 3 in 'attention_mask'"):
        in_order(load_model(encoder(), in_folder(items, tmp_path)))
