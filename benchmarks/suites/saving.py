"""The time and memory that a checkpoint takes."""

from .. import saving_jobs as jobs
from ..cases import Case
from ..contenders import BRICKS
from ..saving_jobs import Run
from ..targets import Target, within

LARGE, LONG_LOG = Run(256), Run(4, rows=1_000_000)
# These take milliseconds, which one slow sync can double.
SMALL, MUCH_DATA = Run(4, samples=9), Run(4, examples=10_000_000, samples=9)


def adds_under_a_second(case: str) -> Target:
    return Target(f"≤ {case} + 1 s", lambda row, rows: rows[case][BRICKS] + 1, (case,))


CASES = [
    Case("plain-write", jobs.plain_write, LARGE),
    Case("checkpoint-save", jobs.save, LARGE, within(1.5, "plain-write")),
    Case("plain-read", jobs.plain_read, LARGE),
    Case("checkpoint-load", jobs.load, LARGE, within(1.5, "plain-read")),
    Case(
        "checkpoint-memory",
        jobs.extra_memory,
        LARGE,
        Target("≤ 5% of the weights", lambda row, rows: 0.05e6 * LARGE.megabytes),
        unit="MB",
        once=True,
    ),
    Case("checkpoint-save-small", jobs.save, SMALL),
    Case("checkpoint-save-much-data", jobs.save, MUCH_DATA, within(1.5, "checkpoint-save-small")),
    Case("checkpoint-save-long-log", jobs.save, LONG_LOG, adds_under_a_second("checkpoint-save-small")),
    Case("checkpoint-load-small", jobs.load, SMALL),
    Case("checkpoint-load-much-data", jobs.load, MUCH_DATA, within(1.5, "checkpoint-load-small")),
    Case("checkpoint-load-long-log", jobs.load, LONG_LOG, adds_under_a_second("checkpoint-load-small")),
]
