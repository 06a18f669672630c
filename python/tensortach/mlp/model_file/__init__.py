"""The model file. csrc/model_file/ accepts and refuses the same files; change both together."""

from tensortach.mlp.model_file.reading import is_model_file, read_model
from tensortach.mlp.model_file.writing import write_model

__all__ = ["is_model_file", "read_model", "write_model"]
