"""The rows of the table that `make bench` prints. Times are given in seconds."""

import random
import statistics
from collections.abc import Mapping, Sequence

COLUMNS = "Measure", "Figure", "Compared with", "Ratio (95% interval)", "Target"
RESAMPLES = 2000
MIN_ROUNDS_FOR_INTERVAL, MIN_ROUNDS_FOR_P99 = 3, 100

Samples = Mapping[str, Sequence[float]]


def print_row(*cells: str) -> None:
    print("|" + "".join(f" {cell} |" if cell else " |" for cell in cells), flush=True)


def format_figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-4 else (value * 1e6, "µs")
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f} {unit}".strip()


def format_samples(values: Sequence[float], unit: str) -> str:
    median = format_figure(statistics.median(values), unit)
    if len(values) < MIN_ROUNDS_FOR_P99:
        return median
    return f"{median} (p99 {format_figure(sorted(values)[len(values) * 99 // 100], unit)})"


def judge(figure: float, at_most: float | None = None, at_least: float | None = None) -> str:
    if at_most is not None:
        return f"At most {at_most:.3g}" + ("" if figure <= at_most else ": missed")
    if at_least is not None:
        return f"At least {at_least:.3g}" + ("" if figure >= at_least else ": missed")
    return ""


def ratio_of(samples: Samples, rounds: Sequence[int]) -> float:
    ours, theirs, *_ = (statistics.median(values[i] for i in rounds) for values in samples.values())
    return ours / theirs


def ratio_cells(measures: Sequence[Samples], **target: float) -> tuple[str, str]:
    """The geometric mean of their ratios. Its interval comes from resampling whole rounds."""
    rounds = range(min(len(values) for samples in measures for values in samples.values()))

    def mean(chosen: Sequence[int]) -> float:
        return statistics.geometric_mean(ratio_of(samples, chosen) for samples in measures)

    text = format_figure(mean(rounds), "")
    if len(rounds) >= MIN_ROUNDS_FOR_INTERVAL:
        draws = [mean(random.choices(rounds, k=len(rounds))) for _ in range(RESAMPLES)]
        low, *_, high = statistics.quantiles(draws, n=40)
        text += f" ({format_figure(low, '')} to {format_figure(high, '')})"
    return text, judge(mean(rounds), **target)


def report(title: str, samples: Samples, unit: str = "s", **target: float) -> None:
    """The first of `samples` is Airlock's, and its ratio is to the second."""
    (_, ours), *others = samples.items()
    peers = "; ".join(f"{name}, {format_samples(values, unit)}" for name, values in others)
    print_row(title, format_samples(ours, unit), peers, *ratio_cells([samples], **target))


def report_mean(title: str, measures: Sequence[Samples], **target: float) -> None:
    print_row(title, "", "", *ratio_cells(measures, **target))


def report_figure(title: str, value: float, unit: str, **target: float) -> None:
    print_row(title, format_figure(value, unit), "", "", judge(value, **target))
