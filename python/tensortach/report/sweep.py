"""Prints a sweep's rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensortach.base.text import counted
from tensortach.report.page import Row, Table
from tensortach.report.terminal import Terminal
from tensortach.results import units

_HEADINGS = ("model", "batch", "precision", "epoch", "samples/s", "memory", "accuracy")


def print_sweep(rows: Sequence[Mapping[str, Any]], saved: int, path: Path) -> None:
    terminal, lines = Terminal(), []
    for row in rows:
        host = f" on {row['machine']}" if "machine" in row else ""
        cells = [
            f"{row['layer_sizes']}{host}",
            str(row["batch_size"]),
            row["precision_mode"],
            units.duration(row["train_time_per_epoch_s"]),
            units.rate(row["batch_throughput_samples_per_s"]),
            units.size(round(row["peak_memory_mb"] * 2**20)),
            units.share(row["final_train_accuracy"]),
        ]
        lines.append(Row(cells))
    terminal.table(Table(_HEADINGS, "lrrrrrr", lines))
    terminal.say(f"Saved {counted(saved, 'row')} to {path}", wrap=False)
