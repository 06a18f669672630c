"""Turns sentences into samples with a Hugging Face tokenizer."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath
from tensortach.base.optional import require
from tensortach.base.text import counted
from tensortach.data.inputs import InputSpec
from tensortach.data.sources import Arrays, SampleFiles, read_text

TOKENIZER_FILE = "tokenizer.json"
USUAL_INPUTS = ("input_ids", "attention_mask", "token_type_ids")

# The positions of BERT and its kin, for a tokenizer that states no limit of its own.
_MAX_TOKENS = 512
_JUDGED_LINES = 1000
_NUMBER = re.compile(r"\W*\d[\d.eE+-]*\W*")
_STRUCTURED_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_PAD_TOKENS = ("[PAD]", "<pad>")
_PART_OF_WORD = {
    "mask": "attention_mask",
    "type": "type_ids",
    "segment": "type_ids",
    "position": "positions",
}


@dataclass(frozen=True)
class Texts:
    """Sentences, and the tokenizer's file. They become samples once the inputs are known."""

    name: str
    lines: list[str]
    tokenizer: Path
    blank_lines: int = 0

    def tokenizer_for(self, specs: Sequence[InputSpec]) -> Any:
        """Returns the tokenizer, set to pad to the model's one length or to a batch's longest."""
        ids = [spec for spec in specs if _part_for(spec.name) == "ids"]
        if len(ids) != 1 or len(ids[0].row_shape) != 1 or np.dtype(ids[0].dtype).kind not in "iu":
            raise InputError(
                f"{self.name} is text, which needs a model with one input of token ids of shape "
                f"(batch, sequence), but the inputs are {[spec.name for spec in specs]}"
            )
        tokenizers = require("tokenizers")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(os.fspath(self.tokenizer))
        except Exception as error:  # It raises plain Exception.
            raise InputError(f"{self.tokenizer} is no tokenizer: {one_line(error)}") from error
        known = [id_ for id_ in map(tokenizer.token_to_id, _PAD_TOKENS) if id_ is not None]
        pad_id = tokenizer.padding["pad_id"] if tokenizer.padding else (known or [0])[0]
        (fixed,) = ids[0].row_shape
        most = fixed or (tokenizer.truncation or {}).get("max_length", _MAX_TOKENS)
        tokenizer.enable_truncation(most)
        pad_token = tokenizer.id_to_token(pad_id) or _PAD_TOKENS[0]
        tokenizer.enable_padding(pad_id=pad_id, pad_token=pad_token, length=fixed)
        return tokenizer

    def samples(self, specs: Sequence[InputSpec]) -> SampleFiles:
        """Returns unpadded samples; or padded ones, if the model takes only one length."""
        tokenizer = self.tokenizer_for(specs)
        parts = {spec.name: _part_for(spec.name) for spec in specs}
        names = [f"text {number} of {self.name}" for number in range(1, len(self.lines) + 1)]

        def read(index: int) -> Arrays:
            try:
                encoding = tokenizer.encode(self.lines[index])
            except Exception as error:  # It raises plain Exception.
                cause = f"{names[index]} cannot be tokenized: {one_line(error)}"
                raise InputError(cause) from error
            arrays = {
                name: np.arange(len(encoding)) if part == "positions" else getattr(encoding, part)
                for name, part in parts.items()
            }
            return Arrays(names[index], {k: np.asarray(v, np.int64) for k, v in arrays.items()})

        fixed, most = tokenizer.padding["length"], tokenizer.truncation["max_length"]
        note = f"Texts are {'padded or cut to' if fixed else 'cut off after'} {most} tokens."
        notes = [*self._notes(), note]
        padding = {name: tokenizer.padding["pad_id"] for name in parts if parts[name] == "ids"}
        return SampleFiles(
            self.name, names, read, notes, True, padding=padding, blank_lines=self.blank_lines
        )

    def _notes(self) -> Iterator[str]:
        if self.blank_lines:
            yield f"{counted(self.blank_lines, 'blank line')} of {self.name} left out."
        if self.name.lower().endswith(_STRUCTURED_SUFFIXES):
            yield (
                f"Each whole line of {self.name} is one text, so any header, keys and other "
                "columns are tokenized too."
            )


def read_lines(path: StrPath) -> tuple[list[str], int]:
    """Returns the lines of a file that are not blank, and the count of the others."""
    # splitlines would also split at the separators that Unicode allows within a line.
    lines = re.split(r"\r\n|\r|\n", read_text(path).rstrip())
    kept = [line.strip() for line in lines if line.strip()]
    if not kept:
        raise InputError(f"{os.fspath(path)} has no text")
    return kept, len(lines) - len(kept)


def is_prose(lines: Sequence[str]) -> bool:
    """Whether the lines are not mostly numbers, as a table of ids is even with its labels."""
    words = re.split(r"[\s,;|]+", " ".join(lines[1:_JUDGED_LINES] or lines))
    return 3 * sum(bool(_NUMBER.fullmatch(word)) for word in words) < 2 * len(words)


def _part_for(name: str) -> str:
    return next((part for word, part in _PART_OF_WORD.items() if word in name.lower()), "ids")
