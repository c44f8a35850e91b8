"""The latency benchmark: each workload under each load."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import geometric_mean, median

from tqdm import tqdm

from offhand.terminal import print_table
from offhand.wire import Request
from offhand_bench.baselines import Baseline, milliseconds
from offhand_bench.hardware import sampling
from offhand_bench.load import Result, Sample, Target
from offhand_bench.plot import line_plot
from offhand_bench.workloads import CACHE_HIT_WORKLOADS

WARM_UP_REQUESTS = 3
WARM_UP_S = 1.0  # long requests need no more than one
BASELINE_BUDGET_S = 30  # a slow baseline sits out the rest of a workload once it has three timings


class Run:
    def __init__(self, target: Target, count: int, read_memory_mb: Callable[[], float] | None) -> None:
        self._target, self._count, self._read_memory_mb = target, count, read_memory_mb

    def workload(
        self,
        name: str,
        requests: Iterator[Request],
        clients: Sequence[int],
        rates: Sequence[float],
        baselines: dict[str, list[Baseline]],
    ) -> Iterator[Result]:
        started = time.perf_counter()
        for request in islice(requests, WARM_UP_REQUESTS):
            self._target.warm_up(self._target.body(request))
            if time.perf_counter() - started > WARM_UP_S:
                break
        label = f"{name} (cache hits)" if name in CACHE_HIT_WORKLOADS else name
        if baselines:
            yield self._side_by_side(label, requests, baselines)
        for number in clients:
            yield self._measure(
                label, f"{number} clients" if number > 1 else "1 client", requests, self._target.closed_loop, number
            )
        for rate in rates:
            yield self._measure(label, f"{rate:g}/s", requests, self._target.open_loop, rate)

    def _measure(
        self, name: str, load: str, requests: Iterator[Request], loop: Callable[..., list[Sample]], level: float
    ) -> Result:
        bodies = list(map(self._target.body, islice(requests, self._count)))
        with sampling(self._read_memory_mb) as memory:
            started = time.perf_counter()
            result = Result.of(name, load, loop(bodies, level), time.perf_counter() - started)
        result.peak_memory_mb = round(max(memory)) if memory else None
        return result

    def _side_by_side(self, name: str, requests: Iterator[Request], baselines: dict[str, list[Baseline]]) -> Result:
        """Each request goes to ours and then to each baseline, so that a busy machine slows all alike."""
        trial = next(requests)
        fastest = {
            key: min(forms, key=lambda form: min(milliseconds(form, trial) for _ in range(len(forms))))
            for key, forms in baselines.items()
        }
        samples, timings = [], {key: list[float]() for key in baselines}
        with sampling(self._read_memory_mb) as memory:
            for request in tqdm(islice(requests, self._count), name, self._count, leave=False, mininterval=1):
                samples.append(self._target.send(self._target.body(request)))
                for key, baseline in fastest.items():
                    if len(timings[key]) < 3 or sum(timings[key]) < BASELINE_BUDGET_S * 1000:
                        timings[key].append(milliseconds(baseline, request))
        result = Result.of(name, "side by side", samples, sum(sample.ms for sample in samples) / 1000)
        result.peak_memory_mb = round(max(memory)) if memory else None
        result.baseline_p50_ms = {key: round(median(values), 2) for key, values in timings.items()}
        return result


def print_results(results: Sequence[Result]) -> None:
    header = [
        "workload",
        "load",
        "tokens",
        "p50 ms",
        "p95 ms",
        "p99 ms",
        "answers/s",
        "refused",
        "errors",
        "outside pass ms",
        "peak MB",
    ]
    print_table(
        header,
        [
            [
                each.workload,
                each.load,
                *(_shown(value) for value in (each.tokens, each.p50_ms, each.p95_ms, each.p99_ms, each.answers_per_s)),
                each.refused,
                each.errors or 0,
                _shown(each.outside_pass_ms),
                each.peak_memory_mb,
            ]
            for each in results
        ],
    )
    compared = [
        (each.workload, each.p50_ms, each.baseline_p50_ms) for each in results if each.baseline_p50_ms and each.p50_ms
    ]
    if compared:
        names = list(compared[0][2])
        rows = [
            [name, *(f"{theirs[key]:.0f} ms, {theirs[key] / ours:.2f}x" for key in names)]
            for name, ours, theirs in compared
        ]
        means = (geometric_mean(theirs[key] / ours for _, ours, theirs in compared) for key in names)
        print()
        print_table(
            ["baseline p50, and our speed-up", *names], [*rows, ["geometric mean", *(f"{mean:.2f}x" for mean in means)]]
        )


def plot_results(results: Sequence[Result]) -> str:
    series: dict[str, list[tuple[float, float]]] = {}
    for each in results:
        offered_per_s = float(each.load.removesuffix("/s")) if each.load.endswith("/s") else each.answers_per_s
        for name, value in (("p50", each.p50_ms), ("p99", each.p99_ms)):
            if value is not None:
                series.setdefault(f"{each.workload} {name}", []).append((offered_per_s, value))
    return line_plot("Latency against load", "requests offered a second", "milliseconds, answered requests", series)


def _shown(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"
