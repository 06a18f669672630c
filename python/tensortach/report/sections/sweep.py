"""The report's section for a sweep of MLPs."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from tensortach.report.drawing import Bar, Chart, Key, bar_chart
from tensortach.report.page import Part, Row, Section, Table
from tensortach.report.sections.common import batch_charts, describe, key_at
from tensortach.results import statistics, units
from tensortach.results.record import Machine, Measurement, Run
from tensortach.results.timing import Imported, time_of


class _Case(NamedTuple):
    model: str
    precision: str
    batch_size: int
    machine: str
    n_samples: str


# Each case maps "train" to the seconds of an epoch, and "infer" to those of a sample.
_Cases = dict[_Case, dict[str, float]]


def sweep_section(run: Run, name: str, machines: Mapping[str, Machine] | None = None) -> Section:
    """Show a sweep. Its CSV does not describe the machines, so only a live sweep gives them."""
    cases: _Cases = {}
    extras: dict[_Case, Measurement] = {}
    for row in run["measurements"]:
        model, *_, work = row["name"].rsplit(" ", 3)
        given = cast(Imported, row)["conditions"]
        case = _Case(
            model, row["precision"], row["batch_size"], given["machine"], given.get("n_samples", "")
        )
        cases.setdefault(case, {})[work] = time_of(row) or 0
        if work == "train" or case not in extras:
            extras[case] = row
    keys = _keys(cases)
    rates = _inference_rates(cases, keys)
    part = Part(
        charts=[*_inference_chart(rates), *_training_charts(cases, keys)],
        tables=[_table(cases, extras)],
    )
    part.notes = [
        "The batch size is that of training, which is always float32. Inference takes all samples "
        "in one call, at the row's precision. Memory is an epoch's peak, and accuracy is on the "
        "training samples, which are synthetic.",
        "Rows are measured one after another, not in turns, so a small difference may be noise. "
        "tensortach race gives intervals.",
    ]
    if len({case.machine for case in cases}) > 1:
        part.notes.append("Compare two models only if their machines are of the same kind.")
    if repeated := len(run["measurements"]) - sum(map(len, cases.values())):
        part.notes.append(f"The file repeats {repeated:,} of its times; the last of each is shown.")
    hosts = [
        f"{host}: {describe(m)}" if host else describe(m) for host, m in (machines or {}).items()
    ]
    facts = {"Machine": "; ".join(hosts)} if hosts else {}
    return Section(f"Sweep: {name}", _answers(cases, rates), [part], facts)


def _keys(cases: _Cases) -> dict[_Case, Key]:
    models = {name: at for at, name in enumerate(dict.fromkeys(case.model for case in cases))}
    places = {(case.model, case.machine, case.n_samples) for case in cases}
    keys = {}
    for case in cases:
        label = f"{case.model} {case.precision}"
        if len(places) > len(models):
            place = filter(None, (case.machine, f"{case.n_samples or 0} samples"))
            label += f" ({', '.join(place)})"
        keys[case] = key_at(models[case.model], label, case.precision)
    return keys


def _inference_rates(cases: _Cases, keys: Mapping[_Case, Key]) -> dict[Key, float]:
    """Return the rates, fastest first. Each is a median, since every batch size measures it."""
    times: dict[Key, list[float]] = {}
    for case, seconds in cases.items():
        if "infer" in seconds:
            times.setdefault(keys[case], []).append(seconds["infer"])
    rates = {key: 1 / statistics.median(each) for key, each in times.items()}
    return dict(sorted(rates.items(), key=lambda pair: -pair[1]))


def _answers(cases: _Cases, rates: Mapping[Key, float]) -> list[str]:
    answers = [
        f"The fastest inference is {key.label}, at a median of {units.rate(rate)} samples a second."
        for key, rate in list(rates.items())[:1]
    ]
    epochs = {case: seconds["train"] for case, seconds in cases.items() if "train" in seconds}
    if epochs:
        best = min(epochs, key=epochs.__getitem__)
        answers.append(
            f"The shortest epoch is {units.duration(epochs[best])}, "
            f"for {best.model} at batch {best.batch_size:,}."
        )
    return answers


def _inference_chart(rates: Mapping[Key, float]) -> list[Chart]:
    bars = [Bar(key.label, units.rate(rate), key.colour, rate) for key, rate in rates.items()]
    caption = "Samples a second; longer is better. The median over the batch sizes."
    chart = bar_chart("Inference by model and precision", caption, "rate", bars, "fastest")
    return [chart] if bars else []


def _training_charts(cases: _Cases, keys: Mapping[_Case, Key]) -> list[Chart]:
    """Draw a line for each model. Training is float32, so the precisions give repeats of it."""
    epochs: dict[_Case, list[float]] = {}
    lines: dict[Key, list[tuple[int, float, float]]] = {}
    model_keys = {}
    for case, seconds in cases.items():
        if "train" in seconds:
            epochs.setdefault(repeated := case._replace(precision=""), []).append(seconds["train"])
            label = keys[case].label.replace(f" {case.precision}", "", 1)
            model_keys[repeated] = Key(label, keys[case].colour)
    for case, times in epochs.items():
        epoch_s = statistics.median(times)
        point = case.batch_size, epoch_s, int(case.n_samples or 0) / epoch_s
        lines.setdefault(model_keys[case], []).append(point)
    charts = batch_charts(lines, ("Training time", "Training throughput"), "per epoch")
    return charts if all(case.n_samples for case in cases) else charts[:1]


def _table(cases: _Cases, extras: Mapping[_Case, Measurement]) -> Table:
    """Tabulate the cases, without the columns that have no figure."""
    lines = []
    for case, seconds in cases.items():
        epoch_s, row_s = seconds.get("train"), seconds.get("infer")
        accuracy, peak = extras[case]["accuracy"], extras[case]["memory"]["peak_bytes"]
        lines.append(
            {
                "model": case.model,
                "precision": case.precision,
                "batch": f"{case.batch_size:,}",
                "epoch": units.duration(epoch_s) if epoch_s else "",
                "inference per sample": units.duration(row_s) if row_s else "",
                "samples/s": units.rate(1 / row_s) if row_s else "",
                "memory": "" if peak is None else units.size(peak),
                "accuracy": "" if accuracy is None else units.share(accuracy),
                "machine": case.machine,
            }
        )
    shown = [name for name in lines[0] if any(line[name] for line in lines)]
    alignment = "".join("l" if name in ("model", "precision", "machine") else "r" for name in shown)
    return Table(shown, alignment, [Row([line[name] or "-" for name in shown]) for line in lines])
