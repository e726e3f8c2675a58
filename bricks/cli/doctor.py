"""``bricks doctor``."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

import bricks
from bricks.compile.c.toolchain import current_toolchain, processor_flags
from bricks.compile.cuda import describe_device
from bricks.config import available_cores, config
from bricks.serialization.messages import write

_OPTIONAL = ("h5py", "matplotlib", "pandas", "pooch", "tensorboardX")


def _versions() -> str:
    return f"Bricks {bricks.__version__}, NumPy {np.__version__}, Python {platform.python_version()}"


def _settings() -> str:
    return f"backend {config.backend}, floatX {config.floatX}, seed {config.seed}"


def _compiler() -> str:
    command = current_toolchain().command
    found = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    return f"{shlex.join(command)}: {(found.stdout.splitlines() or ['unknown version'])[0]}"


def _processor() -> str:
    features = [flag.removeprefix("-m") for flag in processor_flags() if "=" not in flag]
    return f"{platform.machine()}, with {', '.join(features) or 'its baseline vector instructions'}"


def _threads() -> str:
    cores = available_cores()
    advice = ". That is slower than one a core: lower BRICKS_THREADS" if config.threads > cores else ""
    return f"{config.threads}, on {cores} available of {os.cpu_count()} cores{advice}"


def _cache() -> str:
    try:
        config.cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=config.cache).close()
    except OSError as error:
        return f"{config.cache} cannot be written ({error.strerror}), so every run compiles again. Set BRICKS_CACHE"
    sizes = [path.stat().st_size for path in config.cache.glob("*/*/*") if path.is_file()]
    return f"{config.cache}, {len(sizes):,} files, {sum(sizes) / 1e6:,.1f} MB"


def _libraries() -> str:
    return ", ".join(f"{name} {'yes' if find_spec(name) else 'no'}" for name in _OPTIONAL)


def _trial() -> str:
    x, values = bricks.tensor.matrix("x"), np.linspace(-1, 1, 12).reshape(3, 4)
    gradient = bricks.function([x], bricks.grad(bricks.tensor.tanh(x @ x.T).sum(), x))
    if not np.allclose(gradient(values), 2 * np.cosh(values @ values.T) ** -2 @ values, atol=1e-4):
        raise RuntimeError("A small function gave wrong values. Check BRICKS_CC and BRICKS_CFLAGS.")
    return f"a small function runs correctly on the {config.backend} back end"


# Each check, and whether its failure means that Bricks does not work. The trial shows if a missing part matters.
_CHECKS: dict[str, tuple[Callable[[], str], bool]] = {
    "Versions": (_versions, True),
    "Settings": (_settings, True),
    "Compiler": (_compiler, False),
    "Processor": (_processor, True),
    "Threads": (_threads, True),
    "Cache": (_cache, True),
    "GPU": (describe_device, False),
    "Optional": (_libraries, False),
    "Trial": (_trial, True),
}


def doctor() -> int:
    status = 0
    for label, (check, needed) in _CHECKS.items():
        try:
            text = check()
        except (RuntimeError, ValueError, OSError) as error:
            text, status = f"{'FAILED' if needed else 'none'}: {error}", max(status, int(needed))
        write(sys.stdout, f"{label:<11}{text}".replace("\n", "\n" + " " * 11) + "\n")
    return status
