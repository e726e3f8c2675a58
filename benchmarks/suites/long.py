"""Time and memory on long sequences, and memory over a long run."""

from .. import long_jobs as jobs
from ..cases import Case
from ..long_jobs import Sequences
from ..targets import Target, within

SHORT, LONG, EVERY = 1000, 10_000, 100
# Ten times the steps may take this many times as much, since the short sequence is helped more by the caches.
LINEAR = 12


def measured(name: str, subject: Sequences, time: Target | None = None, memory: Target | None = None) -> list[Case]:
    return [
        Case(f"long-{name}-time", jobs.time, subject, time),
        Case(f"long-{name}-memory", jobs.memory, subject, memory, unit="MB", process="warm", once=True),
    ]


def growth(task: str, memory_ratio: float) -> list[Case]:
    short = f"{task}-{SHORT}"
    targets = within(LINEAR, f"long-{short}-time"), within(memory_ratio, f"long-{short}-memory")
    return measured(short, Sequences(task, SHORT)) + measured(f"{task}-{LONG}", Sequences(task, LONG), *targets)


def checkpointed(task: str) -> list[Case]:
    targets = within(2, f"long-{task}-{LONG}-time"), within(0.25, f"long-{task}-{LONG}-memory")
    return measured(f"{task}-checkpointed", Sequences(task, LONG, EVERY), *targets)


CASES = [
    *growth("last-state", 1.5),  # A few megabytes, which the system may hand out two at a time.
    *growth("layer", LINEAR),
    *checkpointed("layer"),
    *growth("generator", LINEAR),
    *checkpointed("generator"),
    *(
        Case(f"long-run-{steps}-memory", jobs.memory_after_steps, steps, target, unit="MB", process="warm", once=True)
        for steps, target in ((1000, None), (1_000_000, within(1.02, "long-run-1000-memory")))
    ),
]
