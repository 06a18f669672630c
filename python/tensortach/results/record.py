"""The record: plain dicts that are the same in Python and in JSON. See docs/record.md."""

from typing import Any, Literal, TypedDict

FORMAT = "tensortach.run"
VERSION = 1

Status = Literal["ok", "skipped", "failed"]


class Gpu(TypedDict):
    name: str
    memory_bytes: int


class Machine(TypedDict):
    cpu: str | None
    architecture: str
    logical_cpus: int
    physical_cores: int | None
    usable_cpus: int
    cpu_quota: float | None
    memory_bytes: int | None
    gpu: Gpu | None
    pinned_cpus: list[int] | None
    system: str
    python: str
    numpy: str
    packages: dict[str, str]
    backend: str
    isa: str | None
    unmeasured: dict[str, str]


class Git(TypedDict):
    sha: str | None
    dirty: bool | None
    reason: str | None


class ModelInput(TypedDict):
    name: str
    dtype: str
    row_shape: list[int]


class Model(TypedDict):
    name: str
    random_weights: bool
    inputs: list[ModelInput]
    data: str | None


class Latency(TypedDict):
    median: float
    mean: float
    p90: float
    p99: float
    max: float


class Speedup(TypedDict):
    """The other's time over this one's. One process gives no interval."""

    ratio: float
    low: float | None
    high: float | None


class OutputError(TypedDict):
    relative: float
    top1_agreement: float | None
    rows: int


class Cost(TypedDict):
    params: int | None
    macs: int | None
    flops: int | None
    uncounted: list[str] | None


class Memory(TypedDict):
    peak_bytes: int | None
    call_peak_bytes: int | None
    gpu_peak_bytes: int | None


class Energy(TypedDict):
    joules: float | None
    source: str | None
    is_estimate: bool | None
    watts: float | None
    idle_watts: float | None
    window_s: float | None


class Startup(TypedDict):
    load: float
    first_call: float


class Idle(TypedDict):
    gap_s: float
    samples_s: list[float]
    latency_s: Latency


class Measurement(TypedDict):
    name: str
    runtime: str
    runtime_version: str | None
    precision: str
    device: str
    batch_size: int
    threads: int | None
    in_process: bool
    status: Status
    reason: str | None
    samples_s: list[list[float]]
    samples_per_round: list[list[int]]
    calls_per_sample: int
    latency_s: Latency | None
    items_per_s: float | None
    speedup: Speedup | None
    error: OutputError | None
    accuracy: float | None
    startup_s: Startup | None
    idle: Idle | None
    stages_s: dict[str, Latency] | None
    cpu_percent: float | None
    cost: Cost
    memory: Memory
    energy: Energy
    unmeasured: dict[str, str]


class Budget(TypedDict):
    max_latency_s: float | None
    max_error: float | None


class Verdict(TypedDict):
    """Measurements are given by name."""

    batch_size: int
    reference: str | None
    recommended: str | None
    tied_with: list[str]
    rejected: dict[str, str]
    budget: Budget | None
    summary: str


class Run(TypedDict):
    """What every record of timings has."""

    format: str
    version: int
    created: str
    machine: Machine
    git: Git
    measurements: list[Measurement]
    notes: list[str]


class Record(Run):
    """Of a model."""

    model: Model
    verdicts: list[Verdict]


class Labels(TypedDict):
    """What a test says of itself through the `benchmark` fixture or marker."""

    group: str | None
    extra_info: dict[str, Any]


class _MaybeLabelled(TypedDict, total=False):
    labels: dict[str, Labels]


class Suite(_MaybeLabelled):
    """`calibration_s` has, by benchmark, process and round, a fixed workload's time alongside."""

    paths: list[str]
    filter: str | None
    calibration_s: dict[str, list[list[float]]]


class SuiteRecord(Run):
    """Of a pytest suite. A measurement's name is its node id."""

    suite: Suite


PROFILE_FORMAT = "tensortach.operators"
PROFILE_VERSION = 1


class Operator(TypedDict):
    """Figures are for one call of the model. `parts` has the seconds under the runtime's names."""

    name: str
    count: float
    seconds: float
    share: float
    flops: int | None
    flops_per_s: float | None
    parts: dict[str, float]
    part_flops: dict[str, int]


class Profile(TypedDict):
    format: str
    version: int
    created: str
    machine: Machine
    git: Git
    model: Model
    measurement: Measurement
    operators: list[Operator]
    operators_s: float
    call_overhead_s: float | None
    peak_flops_per_s: float | None
    notes: list[str]
