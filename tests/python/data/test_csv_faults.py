"""Nothing in a data file is left out or reinterpreted without a note, or a refusal."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tensortach as tt
from race_helpers import quick_race
from tensortach.base.errors import InputError
from tensortach.data.dataset import Dataset
from tensortach.data.inputs import InputSpec
from tensortach.data.labels import class_indices
from tensortach.data.sources import open_data

THREE = [InputSpec("x", "float32", (3,))]
TWO_ROWS = [[1, 2, 3], [4, 5, 7]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Returns the samples, their labels and the notes. Text goes into files first."""
    monkeypatch.chdir(tmp_path)

    def run(data, labels=None, specs=THREE, encoding="utf-8"):
        given = []
        for name, value in (("data.csv", data), ("labels.csv", labels)):
            if isinstance(value, str) and "\n" in value:
                (tmp_path / name).write_bytes(value.encode(encoding))
                value = name
            given.append(value)
        dataset = Dataset(open_data(given[0]), specs, given[1])
        rows = dataset.take(np.arange(len(dataset)))
        return next(iter(rows.arrays.values())).tolist(), rows.labels, " ".join(dataset.notes)

    return run


def test_a_perfect_model_scores_100_percent_with_labels_in_another_order(tmp_path):
    x = np.random.default_rng(0).standard_normal((60, 3), np.float32)
    mlp = tt.MLP([3, 16, 3])
    frame = pd.DataFrame(x, columns=[*"abc"]).assign(label=mlp.predict(x)).rename_axis("id")
    assert frame["label"].nunique() > 1
    frame[[*"abc"]].to_csv(tmp_path / "data.csv")
    frame["label"].sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv")
    record = quick_race(
        mlp, tmp_path / "data.csv", [1], ["numpy"], ["float32"], labels=tmp_path / "labels.csv"
    )
    assert record["measurements"][0]["accuracy"] == 1
    assert "joined to the data on the column 'id'" in " ".join(record["notes"])


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("id", "7", "9"),
        ("", "1", "0"),
        ("PassengerId", "7", "9"),
        ("name", "ann", "bob"),
        ("id", "#1002", "#1003"),
        ("id", "9007199254740992", "9007199254740993"),
    ],
)
@pytest.mark.parametrize("classes", [("cat", "dog"), (0, 1)])
def test_labels_are_joined_on_the_column_that_both_files_have(read, key, first, second, classes):
    data = f"{key},a,b,c\n{first},1,2,3\n{second},4,5,7\n"
    x, labels, _ = read(data, f"{key},label\n{second},{classes[1]}\n{first},{classes[0]}\n")
    assert (x, labels.tolist()) == (TWO_ROWS, [*classes])


def test_ids_that_do_not_match(read):
    data = "id,a,b,c\n7,1,2,3\n9,4,5,7\n"
    assert "leaves 1 label unused" in read(data, "id,label\n9,0\n8,0\n07,1\n")[2]
    with pytest.raises(InputError, match="no label for '9'"):
        read(data, "id,label\n7,0\n8,1\n")
    with pytest.raises(InputError, match="'7' twice"):
        read(data, "id,label\n7,0\n7,1\n9,1\n")
    assert "paired by position" in read(TWO_ROWS, "id,label\n9,0\n7,1\n")[2]
    _, labels, notes = read(",a,b,c\n0,1,2,3\n1,4,5,7\n", ",label\n31,1\n12,0\n")
    assert (labels.tolist(), "paired by position" in notes) == ([1, 0], True)


def test_labels_are_joined_to_sample_files_by_name(read, tmp_path):
    (tmp_path / "samples").mkdir()
    for name, row in zip(("a", "b"), TWO_ROWS, strict=True):
        np.save(f"samples/{name}.npy", row)
    (tmp_path / "samples/c.csv").touch()
    x, labels, notes = read("samples", "file,label\nb.npy,dog\na.npy,cat\n")
    assert (x, labels.tolist()) == (TWO_ROWS, ["cat", "dog"])
    assert "1 item of samples left out" in notes


@pytest.mark.parametrize(
    "names", [("#1002", "#1003"), ("Alien", "Total Recall"), ("total", "total"), ("part", "mean")]
)
def test_a_full_line_of_numbers_is_a_sample(read, names):
    assert read("name,a,b,c\n{},1,2,3\n{},4,5,7\n".format(*names))[0] == TWO_ROWS


@pytest.mark.parametrize(
    ("text", "count", "first"),
    [
        ("NA,NA,NA\n1,2,3\n4,5,7\n", "1 line", "line 1 ('NA')"),
        ("a,b,c\nNA,NA,NA\n1,2,3\n4,5,7\n", "1 line", "line 2 ('NA')"),
        ("n,a,b,c\nann,1,2,3\nbob,4,5,7\nAverage,2.5,3.5,5\n", "1 line", "line 4 ('Average')"),
        (
            "n,a,b,c\nann,1,2,3\nSum,1,2,3\nbob,4,5,7\nSum,4,5,7\nTotal,5,7,10\n",
            "3 lines",
            "line 3",
        ),
        ("1,2,3\n4,5,7\nAverage,3.5,5\n", "1 line", "line 3 ('Average')"),
        ("Title\na,b,c\ncm,cm,g\n1,2,3\n#9,9,9\n# note\na,b,c\n4,5,7\nEnd\n", "6 lines", "line 1"),
    ],
)
def test_each_line_that_is_left_out_is_counted(read, text, count, first):
    x, _, notes = read(text)
    assert x == TWO_ROWS
    assert f"{count} of data.csv left out, as no sample: {first}" in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("smoker,b,c,label\nyes,1,2,0\nno,4,5,1\n", "'label' looks like labels.*'smoker' holds"),
        ("smoker,b,c,y\nyes,1,2,0\nno,4,5,1\n", "'y' looks like labels.*'smoker' holds text"),
        ("id,smoker,b,c\n1,yes,1,2\n2,no,4,5\n", "'id' looks like ids.*'smoker' holds text"),
        (",smoker,b,c\n0,yes,1,2\n1,no,4,5\n", "'' looks like ids.*'smoker' holds text"),
        ("PassengerId,sex,b,c\n1,m,1,2\n2,f,4,5\n", "'PassengerId' looks like ids"),
        ("b,c,label\n1,2,0\n4,5,1\n", "'label' looks like labels"),
        ("smoker,b,c\nyes,1,2\nno,4,5\n", "the column 'smoker' holds text"),
        ("1,2,3\n4,1_1,6\n7,8,9\n", "line 2 has '1_1'"),
        ("NA,NA,3\n1,2,3\n4,5,7\n", "line 1 has 'NA'"),
    ],
)
def test_what_could_only_be_misread_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("country,2019,2020,2021\nChad,1,2,3\nPeru,4,5,7\n", "Line 1 has numbers, but is taken"),
        ("id,2000,2010,2020\n1,1,2,3\n2,4,5,7\n", "Line 1 has numbers, but is taken"),
        ("plot,a,b,c\n1_1,1,2,3\n1_2,4,5,7\n", "1 column of text or ids left out: 'plot'"),
        ("a,b,c,d\n1,2,3,\n4,5,7,\n", "1 empty column left out: ['d']"),
        ("a,b,class\n1,2,3\n4,5,7\n", "'class' looks like labels, but is taken as an input"),
        ("# made by me today\na b c label\n1 2 3 0\n4 5 7 1\n", "'label' is taken as the labels"),
        ("# a b c label\n1 2 3 0\n4 5 7 1\n", "'label' is taken as the labels"),
        ('a,b,c,n\n1,2,3,"ann\n9,9,9,x"\n4,5,7,bob\n', "line break in a quoted cell"),
        ("name,x,y,z\nann,1,2,3\nbob,4,5,7\n", "by their order"),
    ],
)
def test_a_choice_is_noted(read, text, note):
    x, _, notes = read(text)
    assert (x, note in notes) == (TWO_ROWS, True), notes


def test_samples_that_are_years_have_no_header(read):
    assert len(read("1990,2001,2020\n1985,2000,2003\n")[0]) == 2


def test_arrays_and_columns_that_no_input_takes_are_counted(read):
    notes = read(
        {"x": np.ones((2, 2, 3)), "y": [0, 1], "weight": [1, 1]},
        specs=[InputSpec("x", "float32", (6,))],
    )[2]
    assert all(part in notes for part in ("'y' is taken", "['weight']", "(2, 3) are reshaped"))
    specs = [InputSpec(name, "float32", (1,)) for name in "ab"]
    assert "1 column that no input is named after" in read("a,b,c\n1,2,3\n", specs=specs)[2]
    with pytest.raises(InputError, match="2 columns named 'a'"):
        read("a,b,a\n1,2,3\n", specs=specs)


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("shift_jis", ["りんご", "みかん"]),
        ("cp1252", ["café", "thé"]),
    ],
)
def test_labels_in_a_code_page(read, encoding, classes):
    text = "\n".join(classes * 20)
    assert read(np.ones((40, 3)), text, encoding=encoding)[1].tolist() == classes * 20


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_accent_after_the_first_64_kib(read, encoding):
    text = "a,b,c,label\n" + "1,2,3,tea\n" * 7000 + "1,2,3,café\n"
    assert read(text, encoding=encoding)[1][-1] == "café"


def test_utf_8_is_never_taken_for_a_code_page(read):
    assert read("0.42,\u22120.03,5\n" * 12)[0] == np.float32([[0.42, -0.03, 5]] * 12).tolist()
    for names in (["é", "è"], ["Tië Sötô-Laçbügô", "pão"], ["猫", "犬"]):
        assert read(TWO_ROWS, "\n".join(names))[1].tolist() == names


LABELS = pd.Series([1, 0, 2, 0])
NAMES = LABELS.map(["cat", "dog", "ant"].__getitem__)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        (LABELS.to_csv(), None),
        (LABELS.to_csv(index=False), None),
        (LABELS.rename("digit").to_csv(), None),
        (NAMES.to_csv(), ["cat", "dog", "ant"]),
        (NAMES.set_axis([*"wxyz"]).to_csv(), ["cat", "dog", "ant"]),
        (pd.get_dummies(LABELS).to_csv(), None),
        (pd.get_dummies(LABELS, dtype=int).to_csv(index=False, header=False), None),
        (pd.get_dummies(NAMES, prefix="label").to_csv(index=False), ["cat", "dog", "ant"]),
        ("Export\nof May\nlabel\ndog,\ncat,\nant,\ncat,\n", ["cat", "dog", "ant"]),
        ("label,checked\n1,yes\n0,no\n2,no\n0,no\n", None),
        ("0 1 0\n1 0 0\n0 0 1\n1 0 0\n", None),
        ("007\n7\n07\n7\n", ["7", "007", "07"]),
        ("007\n001\n012\n001\n", [1, 7, 12]),
        ("7\n1\n12\n1\n", ["001", "007", "012"]),
        ("type 1\ntype 0\ntype 2\ntype 0\n", ["type 0", "type 1", "type 2"]),
        ("total\nsum\npart\nsum\n", ["sum", "total", "part"]),
        ("C#\n#1\nF#\n#1\n", ["#1", "C#", "F#"]),
    ],
)
def test_labels_as_programs_save_them(read, text, classes):
    assert class_indices(read(np.ones((4, 3)), text)[1], classes, 3).tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize("header", ["", "0,1\n", "no,yes\n"])
def test_two_one_hot_columns(read, header):
    labels = read(np.ones((3, 3)), header + "0,1\n1,0\n0,1\n")[1]
    assert class_indices(labels, None, 2).tolist() == [1, 0, 1]


def test_labels_that_mark_no_single_class_are_refused(read):
    with pytest.raises(InputError, match="a single 1 on every line"):
        read(TWO_ROWS, "1,1,0\n0,0,1\n")
    with pytest.raises(InputError, match="no class, or several"):
        class_indices(np.array([[1, 1, 0], [0, 0, 1]]), None, 3)


@pytest.mark.parametrize("labels", [None, "note"])
def test_one_long_cell_takes_memory_in_proportion_to_the_file(read, labels):
    text = "a,b,c,note\n" + "1,2,3,short\n" * 5000 + f"1,2,3,{'long ' * 20_000}\n"
    read("1,2,3\n")  # Imports.
    tracemalloc.start()
    try:
        assert len(read(text, labels)[0]) == 5001
        assert tracemalloc.get_traced_memory()[1] < 50 * len(text)
    finally:
        tracemalloc.stop()
