"""A sweep's rows as text for a terminal of 80 columns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from tensortach.report.page import counted
from tensortach.report.terminal import new_table, plain
from tensortach.results import units

_HEADINGS = ("batch", "precision", "epoch", "samples/s", "memory", "accuracy")


def print_sweep(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    console, table = Console(), new_table("model", _HEADINGS)
    for column in table.columns[1:]:
        column.no_wrap = True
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
        table.add_row(*map(plain, cells))
    console.print(table)
    console.print(plain(f"Saved {counted(len(rows), 'row')} to {path}"), soft_wrap=True)
