import pickle
import zipfile

import onnx
import pytest

import tensortach as tt
from tensortach.base.errors import InputError
from tensortach.onnx_io.reading import graph_inputs, read_onnx


@pytest.fixture
def path(tmp_path):
    tt.MLP([4, 8, 3]).to_onnx(tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def data_file(path):
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="w.data", size_threshold=0
    )
    return path.with_name("w.data")


def assert_refused(path, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_onnx(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["model.json", "model.txtpb", "model"])
def test_any_extension_is_read_as_binary(path, name):
    expected = onnx.load(path)
    assert read_onnx(path.rename(path.with_name(name))) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps({"weights": [1.0]}), "pickle"),
    ],
)
def test_other_content_is_named(path, content, cause):
    path.write_bytes(content)
    assert_refused(path, cause)


def test_archive_folder_and_missing_file_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", b"")
    assert_refused(tmp_path / "model.pt", "zip archive")
    assert_refused(tmp_path, "folder")
    assert_refused(tmp_path / "absent.onnx", "No such file")


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for size in range(1, len(content)):
        path.write_bytes(content[:size])
        assert_refused(path, "cut off")


def test_external_data_is_loaded(path, data_file):
    loaded = b"".join(tensor.raw_data for tensor in read_onnx(path).graph.initializer)
    assert loaded == data_file.read_bytes()


def test_short_or_missing_external_data_is_named(path, data_file):
    data_file.write_bytes(data_file.read_bytes()[:-1])
    assert_refused(path, "w.data is cut off")
    data_file.unlink()
    assert_refused(path, "w.data is missing")


def test_weights_listed_as_inputs_are_not_inputs(path):
    model = read_onnx(path)
    model.graph.input.add(name=model.graph.initializer[0].name)
    assert [value.name for value in graph_inputs(model)] == ["x"]
