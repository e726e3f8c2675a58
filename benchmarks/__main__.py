"""Measure Bricks against JAX and PyTorch. The status is 1 if a case fails, but not if it misses its target."""

from __future__ import annotations

import argparse
import math
import os
import sys
from importlib.util import find_spec
from time import monotonic

from . import gpu, report, rounds
from .cases import all_cases, select
from .contenders import COMPILED, CONTENDERS


def main() -> int:
    keys = [contender.key for contender in CONTENDERS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a case, or a part of the names of several")
    parser.add_argument("--only", action="append", choices=keys, help="run just this contender; may be repeated")
    parser.add_argument("--quick", action="store_true", help="one short round, to see that everything runs")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which is slow to start")
    parser.add_argument("--gpu", action="store_true", help="run the GPU's cases, with every contender on it")
    parser.add_argument("--deadline", type=float, default=math.inf, help="start no case after this many seconds")
    options = parser.parse_args()
    if options.gpu:
        os.environ |= gpu.ENVIRONMENT
    try:
        cases = select(gpu.gpu_cases() if options.gpu else all_cases(), options.names)
    except LookupError as error:
        parser.error(str(error))
    wanted = options.only or [key for key in keys if key != COMPILED.key]
    contenders = [c for c in CONTENDERS if c.key in wanted or (c == COMPILED and options.compile)]
    contenders = [c for c in contenders if any(c in case.contenders for case in cases)]
    if not contenders:
        parser.error("None of these contenders runs any of these cases.")
    if missing := sorted({c.framework for c in contenders if not find_spec(c.framework)}):
        parser.error(f"Cannot import {', '.join(missing)}. Run pip install -e '.[bench]', or pass --only bricks.")

    count, seconds = (1, 0.05) if options.quick else (2, 0.4)
    start = monotonic()
    results = rounds.run(cases, contenders, count, seconds, options.deadline)
    print(f"\n{report.table(cases, results)}\n\n{report.machine(contenders, results)}")
    print(f"The run took {monotonic() - start:.0f} s.")
    print("Ratio is the best peer's figure over that of Bricks. Needed is the highest figure that meets the target.")
    if len(contenders) == 1:
        print("One contender ran, so its losses and weights were compared with nothing.")
    if options.quick:
        print("This was a quick run: the figures are rough.")
    return bool(results.failed)


if __name__ == "__main__":
    sys.exit(main())
