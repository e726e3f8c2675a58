"""Settings. Each is read from a ``BRICKS_*`` environment variable and can be changed as an attribute."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

BACKENDS = ("c", "cuda", "numpy")
MAX_THREADS = 256


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"choose one of {', '.join(choices)}")
        return str(value)

    return parse


def _integer(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not str(value).strip().isdecimal() or not low <= int(value) <= high:
            raise ValueError(f"give a whole number from {low} to {high}")
        return int(value)

    return parse


def _switch(value: Any) -> bool:
    return _one_of("0", "1", "false", "true")(str(value).lower()) in ("1", "true")


def available_cores() -> int:
    """The cores that this process may use, given its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such control group, or "max" for no quota.
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", f).read_text() for f in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return min(cores, MAX_THREADS)


def _default_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("bricks")


_SETTINGS: dict[str, tuple[Callable[[Any], Any], Callable[[], Any]]] = {
    "backend": (_one_of(*BACKENDS), lambda: "c"),
    "floatX": (_one_of("float32", "float64"), lambda: "float32"),
    "matmul_precision": (_one_of("float32", "tf32", "bfloat16"), lambda: "float32"),
    "threads": (_integer(1, MAX_THREADS), available_cores),
    "cache": (lambda value: Path(value).expanduser().absolute(), _default_cache),
    "seed": (_integer(0, 2**32 - 1), lambda: 1),
    "profile": (_switch, lambda: False),
    "check_nans": (_switch, lambda: False),
    "cc": (str, lambda: ""),
    "cflags": (str, lambda: ""),
}


class Config:
    """The settings of this process, available as ``bricks.config``.

    >>> with config.override(floatX="float64"):
    ...     config.floatX
    'float64'
    """

    backend: str
    floatX: str
    matmul_precision: str
    threads: int
    cache: Path
    seed: int
    profile: bool
    check_nans: bool
    cc: str
    cflags: str

    def __getattr__(self, name: str) -> Any:
        if name not in _SETTINGS:
            raise AttributeError(_unknown(name))
        variable = f"BRICKS_{name.upper()}"
        self._store(name, os.environ.get(variable) or _SETTINGS[name][1](), variable)
        return self.__dict__[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            raise AttributeError(_unknown(name))
        self._store(name, value, f"config.{name}")

    def _store(self, name: str, value: Any, label: str) -> None:
        try:
            self.__dict__[name] = _SETTINGS[name][0](value)
        except ValueError as error:
            raise ValueError(f"{label} cannot be {value!r}: {error}.") from None

    @contextmanager
    def override(self, **settings: Any) -> Iterator[None]:
        """Change settings for the length of a ``with`` block."""
        before = {name: getattr(self, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self, name, value)
            yield
        finally:
            self.__dict__.update(before)


def _unknown(name: str) -> str:
    return f"There is no setting {name!r}. The settings are {', '.join(_SETTINGS)}."


config = Config()
