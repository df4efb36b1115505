"""Figures, and whether they meet their targets."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from bench.timing import Timing

MET, MISSED = "met", "MISSED"


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    target: str = ""
    verdict: str = ""


def judged(measure: str, result: str, target: str, is_met: bool) -> Row:
    return Row(measure, result, target, MET if is_met else MISSED)


def timed(measure: str, timing: Timing, note: str = "") -> Row:
    seconds = f"stopped after {timing.seconds:.1f} s" if timing.was_stopped else f"{timing.seconds:.3f} s"
    return Row(measure, ", ".join(filter(None, [seconds, f"{timing.peak_mib:,.0f} MiB", note])))


def at_most(measure: str, ratio: float, limit: float) -> Row:
    return judged(measure, f"{ratio:.2f}x", f"at most {limit:g}x", ratio <= limit)


def at_least(measure: str, ratio: float, limit: float, is_lower_bound: bool = False) -> Row:
    """A peer that was stopped gives only a lower bound, which can meet a target but not miss it."""
    if is_lower_bound:
        return Row(measure, f"over {ratio:.2f}x", f"at least {limit:g}x", MET if ratio >= limit else "undecided")
    return judged(measure, f"{ratio:.2f}x", f"at least {limit:g}x", ratio >= limit)


def under(measure: str, value: float, limit: float, unit: str) -> Row:
    return judged(measure, f"{value:,.1f} {unit}", f"under {limit:g} {unit}", value < limit)


def markdown(rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(astuple(row))} |" for row in rows]
    return "\n".join(["| Measure | Result | Target | Verdict |", "|---|---|---|---|", *lines])
