"""Tables with only a few words outside ASCII are decoded as they were saved."""

import pytest

from tensortach.base.sheet import decode


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("label\ncafé\nthé\n", "cp1252"),
        ("x,temp °C\n1,2\n", "cp1252"),
        ("µs,€\n1,2\n", "cp1252"),
        ("кошка\nсобака\n", "cp1251"),  # noqa: RUF001
        ("ねこ\nいぬ\n", "cp932"),
        ("a,b\n1,2\n", "utf_16_le"),
    ],
)
def test_a_few_words_are_enough(text, encoding):
    assert decode(text.encode(encoding)) == text
