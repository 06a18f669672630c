"""The result of counting a model's parameters and multiply-accumulates (MACs)."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Count:
    """A model's parameters, and the MACs of its matrix products and convolutions in one call.

    `uncounted` names operators that may multiply matrices and have no formula here; `macs` is then
    a lower bound. A figure that is unknown is None, never 0.
    """

    params: int | None
    uncounted: list[str] = field(default_factory=list)
    macs_by_operator: Counter[str] | None = field(default_factory=Counter)

    @property
    def macs(self) -> int | None:
        if self.macs_by_operator is None:
            return None
        total = sum(self.macs_by_operator.values())
        return None if self.uncounted and not total else total

    @property
    def flops(self) -> int | None:
        return None if self.macs is None else 2 * self.macs
