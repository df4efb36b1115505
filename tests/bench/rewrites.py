"""Times one rewrite again and again, by icesweep and by Spark."""

import statistics
from collections.abc import Callable
from pathlib import Path

from bench.options import Bench
from bench.timing import Timing, median, time_run
from bench.warm_spark import WarmSpark

WARM_UP = 2


def time_ours(
    bench: Bench, folder: Path, action: str, table: Path, put_back: Callable[[], None], *flags: str
) -> Timing:
    def once() -> Timing:
        put_back()
        bench.settle()
        return time_run(folder / "data-dir", action, table, *flags)

    return median(once() for _ in bench.rounds)


def time_spark(bench: Bench, spark: WarmSpark, warehouse: Path, procedure: str, put_back: Callable[[], None]) -> float:
    def once() -> float:
        put_back()
        bench.settle()
        return spark.call(warehouse, procedure)

    return statistics.median([once() for _ in range(WARM_UP + 3)][WARM_UP:])
