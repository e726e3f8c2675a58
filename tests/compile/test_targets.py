"""The same programs with narrower vectors, and under the address and undefined-behaviour sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bricks import config
from bricks.compile.c.toolchain import current_toolchain, processor_flags
from tests.compile.test_numerics import PRODUCTS, check_functions, check_products
from tests.compile.test_random_graphs import LOOP_SIZES, compare_with_oracle

SANITIZERS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


def check_a_bit_of_everything():
    check_functions("float32")
    check_products("float32", 2, [shape for shape in PRODUCTS if shape[0] * shape[1] * shape[2] < 10**8])
    for seed in (1, 2, 4, 5, 6, 8):
        compare_with_oracle(seed)
    for seed in (202, 205):
        compare_with_oracle(seed, LOOP_SIZES, steps=3, loops=True)


@pytest.mark.parametrize(("needed", "flags"), [("-mavx2", "-mno-avx512f"), ("-mavx2", "-mno-avx")], ids=["avx2", "sse"])
def test_narrower_vectors_give_the_same_results(needed, flags):
    if needed not in processor_flags():
        pytest.skip("This processor has no narrower x86 vectors to fall back to.")
    with config.override(cflags=flags):
        check_a_bit_of_everything()
        check_functions("float64")


def test_the_sanitizers_find_nothing():
    command = [*current_toolchain().command, "-print-file-name=libasan.so"]
    library = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(library):
        pytest.skip("This compiler has no AddressSanitizer library to preload.")
    # The compiler itself must run without the library, and Python's own leaks are not ours.
    script = f"import os; del os.environ['LD_PRELOAD']; import {__spec__.name} as t; t.check_a_bit_of_everything()"
    settings = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0", "BRICKS_CFLAGS": SANITIZERS}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | settings,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
