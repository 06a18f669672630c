"""Users' data, fitted to a model's inputs."""

import numpy as np
import pytest

from race_helpers import read_rows
from tensortach.base.errors import InputError
from tensortach.data.inputs import MAX_ROWS, InputSpec

FLAT = [InputSpec("x", "float32", (12,))]
IMAGE = [InputSpec("x", "float32", (3, 2, 2))]
TEXT = [InputSpec("ids", "int64", (None,), id_limit=10), InputSpec("mask", "int64", (None,))]


@pytest.mark.parametrize(
    ("specs", "shape", "rows"),
    [
        (FLAT, (5, 12), 5),
        (FLAT, (12,), 1),
        (FLAT, (5, 3, 4), 5),
        (FLAT, (3, 4), 1),
        (IMAGE, (5, 12), 5),
        (IMAGE, (3, 2, 2), 1),
        ([InputSpec("x", "float32", (1,))], (5,), 5),
    ],
)
def test_many_rows_or_one_sample(specs, shape, rows):
    values = np.arange(np.prod(shape)).reshape(shape)
    fitted, total = read_rows(np.asfortranarray(values), specs)
    array = fitted.arrays["x"]
    assert (total, array.shape, array.dtype) == (rows, (rows, *specs[0].row_shape), np.float32)
    assert sorted(array.reshape(rows, -1).tolist()) == values.reshape(rows, -1).tolist()


def test_files_give_what_the_array_gives(tmp_path):
    values = np.arange(60.0).reshape(5, 12)
    np.save(tmp_path / "a.npy", values.astype(">f8"))
    np.savez(tmp_path / "one.npz", values)
    np.savez_compressed(tmp_path / "xy.npz", X=values, y=np.arange(5))
    for file in tmp_path.iterdir():
        read = read_rows(file, FLAT)[0].arrays["x"]
        np.testing.assert_array_equal(read, read_rows(values, FLAT)[0].arrays["x"])


def test_a_large_set_is_sampled_throughout_and_its_inputs_stay_paired():
    mask = np.arange(3 * MAX_ROWS).reshape(-1, 1)
    rows, total = read_rows({"ids": mask % 10, "mask": mask}, TEXT)
    assert (len(rows), total) == (MAX_ROWS, 3 * MAX_ROWS)
    assert rows.arrays["mask"][:100].max() > 2 * MAX_ROWS
    np.testing.assert_array_equal(rows.arrays["ids"], rows.arrays["mask"] % 10)


@pytest.mark.parametrize(
    ("specs", "data", "cause"),
    [
        (FLAT, np.zeros((5, 13)), r"shape \(5, 13\).*takes \(rows, 12\)"),
        (IMAGE, np.zeros((5, 2, 2, 3)), r"takes \(rows, 3, 2, 2\)"),
        (FLAT, np.zeros((0, 12)), "is empty"),
        (FLAT, np.full(12, np.nan), "NaN"),
        (FLAT, np.full(12, 1e300), "beyond float32"),
        (FLAT, ["a"] * 12, "real numbers"),
        (FLAT, {"a": [1], "b": [2]}, r"arrays \['a', 'b'\]"),
        (TEXT, np.zeros((2, 4)), "an array for each"),
        (TEXT, {"ids": [[1], [2]], "mask": [[1]]}, "numbers of rows"),
        (TEXT, {"ids": [[0.5]], "mask": [[1]]}, "not int64"),
        (TEXT, {"ids": [[10]], "mask": [[1]]}, "id 10"),
    ],
)
def test_data_that_does_not_fit_is_named(specs, data, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(data, specs)


def test_bad_files_are_named_and_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    for save, name in ((np.save, "cut.npy"), (np.savez, "cut.npz")):
        save(tmp_path / name, np.zeros((50, 12)))
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "notes.txt").write_text("no numbers\n")
    causes = {
        "objects.npy": "never unpickled",
        "objects.npz": "never unpickled",
        "cut.npy": "cut off",
        "cut.npz": "cut off",
        "empty.npy": "is empty",
        "notes.txt": "nor a CSV",
        "missing.npy": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_rows(tmp_path / name, FLAT)
