"""The text encoders of the benchmarks and real sentences. They need the `transformers` extra."""

import re
import shutil
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.optional import require
from tensortach.onnx_io import hub

MINILM = "hf:Xenova/all-MiniLM-L6-v2"
CROSS_ENCODER = "hf:cross-encoder/ms-marco-MiniLM-L6-v2/model.safetensors"
_TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"


def write(stub: str, path: Path) -> None:
    shutil.copyfile(hub.download(stub), path)


def sentences(count: int) -> list[str]:
    """A random choice, always the same, from the prose of Python's language reference."""
    paragraphs = (part for text in topics.values() for part in text.split("\n\n"))
    prose = (" ".join(part.split()) for part in paragraphs if re.match(r"[A-Z][a-z]* ", part))
    found = {each for text in prose for each in re.split(r"(?<=\.) (?=[A-Z])", text)}
    whole = sorted(each for each in found if each.endswith("."))
    return [whole[index] for index in np.random.default_rng(0).permutation(len(whole))[:count]]


@cache
def _tokenizer() -> Any:
    file = require("huggingface_hub").hf_hub_download(_TOKENIZER, "tokenizer.json")
    tokenizer = require("tokenizers").Tokenizer.from_file(file)
    tokenizer.no_padding()
    tokenizer.enable_padding()
    return tokenizer


def tokenized(texts: list[str], length: int = 512) -> dict[str, Array]:
    """BERT's inputs, cut off at `length` and padded to the longest text."""
    tokenizer = _tokenizer()
    tokenizer.enable_truncation(length)
    encoded = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int64),
    }


def one_text(length: int) -> dict[str, Array]:
    """One sequence of exactly this many tokens."""
    return tokenized([" ".join(sentences(length))], length)


def padded_sentences(count: int) -> dict[str, Array]:
    return tokenized(sentences(count))
