"""Writes a sweep's rows as CSV. `readers.sweep` reads it back."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]

DECIMALS = {
    "train_time_per_epoch_s": 6,
    "inference_latency_per_sample_s": 8,
    "batch_throughput_samples_per_s": 3,
    "peak_memory_mb": 3,
    "cpu_utilization_percent": 3,
    "final_train_accuracy": 6,
    "energy_per_epoch_j": 6,
}


def cell(column: str, value: Any) -> str:
    """Format a value with its column's decimals, or more if three digits need them."""
    if column not in DECIMALS:
        return str(value)
    needed = 2 - math.floor(math.log10(value)) if value else 0
    return f"{value:.{max(DECIMALS[column], needed)}f}"


def as_csv(rows: Sequence[Row]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([_inert(cell(*entry)) for entry in row.items()] for row in rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. No figure of ours is negative."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
