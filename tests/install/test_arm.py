"""Products and vector functions as NEON code, run by QEMU's user-mode emulator and compared with NumPy."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bricks import config
from bricks.compile.c import toolchain
from tests.compile.test_numerics import FUNCTIONS, PRODUCTS, compare_functions

GCC = "aarch64-linux-gnu-gcc"
COMPILERS = {"gcc": GCC, "zig": f"{sys.executable} -m ziglang cc -target aarch64-linux-gnu"}
ELEMENTS = {"float32": ["-DELEMENT=f32", "-DWIDTH=v"], "float64": ["-DELEMENT=f64", "-DWIDTH=h"]}

pytestmark = [
    pytest.mark.skipif(
        not (shutil.which("qemu-aarch64") and shutil.which(GCC)),
        reason="This needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.",
    ),
    pytest.mark.parametrize("dtype", ELEMENTS),
    pytest.mark.parametrize("compiler", COMPILERS),
]


def build(compiler, dtype, flag, folder):
    """A function that runs arithmetic.c."""
    with pytest.MonkeyPatch.context() as patch, config.override(cc=COMPILERS[compiler]):
        patch.setattr(toolchain, "processor_flags", list)
        source = Path(__file__).with_name("arithmetic.c")
        toolchain.current_toolchain().run([*ELEMENTS[dtype], flag, source, "-lm", "-pthread", "-o", "program"], folder)

    def run(numbers, *arrays):
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "program", *map(str, numbers)]
        data = b"".join(array.tobytes() for array in arrays)
        return np.frombuffer(subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout, dtype)

    return run


def test_products_agree_with_numpy(compiler, dtype, tmp_path):
    run, rng = build(compiler, dtype, "-ffp-contract=fast", tmp_path), np.random.default_rng(0)
    for m, n, k in [shape for shape in PRODUCTS if np.prod(shape) < 5e6]:
        a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
        for product in (
            run([m, n, k, 1, k, 1, n, 1], a, b),
            run([m, n, k, 2, k, 1, 1, k], a, b.T),
            run([m, n, k, 3, 1, m, n, 1], a.T, b),
        ):
            tolerance = 20 * np.finfo(dtype).eps * (1 + k**0.75)
            np.testing.assert_allclose(product.reshape(m, n), a.astype("float64") @ b, atol=tolerance)


def test_elementary_functions_are_within_a_few_ulp(compiler, dtype, tmp_path):
    calls = " ".join(f"APPLY({symbolic.__name__})" for symbolic in FUNCTIONS)
    run = build(compiler, dtype, f"-DFUNCTIONS={calls}", tmp_path)
    compare_functions(lambda values: run([len(values)], values).reshape(-1, len(values)), dtype)
