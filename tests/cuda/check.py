"""``make gpu-check``: the CUDA tests on the real GPU, and then the benchmarks. It needs no network.

Each part has a time limit and runs whatever happened to the others. The report is the one file named as an argument.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from time import monotonic

from bricks.config import available_cores


def run(title, seconds, arguments, environment):
    started = monotonic()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-u", *arguments], env=environment, **options) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = f"{process.communicate()[0]}\nStopped after {seconds} s."
    outcome = f"{title}: {'FAILED' if process.returncode else 'passed'} in {monotonic() - started:.0f} s"
    print(outcome, flush=True)
    return process.returncode == 0, f"## {outcome}\n\n```\n{output.strip()}\n```\n"


def main(report, *tests):
    workers = str(min(available_cores(), 12))
    parts = [
        ("Device", 20, ["-c", "from bricks.compile.cuda import describe_device; print(describe_device())"]),
        (
            "Tests",
            190,
            [
                "-m",
                "pytest",
                "-q",
                "--tb=line",
                "-k",
                "not numpy",
                "-n",
                workers,
                "--deselect=tests/cuda/test_nvrtc.py",
                *tests,
            ],
        ),
        ("Benchmarks", 255, ["-m", "benchmarks", "--gpu", "--deadline", "200"]),
    ]
    sections, everything_passed = ["# Bricks on a GPU\n"], True
    Path(report).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"BRICKS_BACKEND": "cuda", "BRICKS_CACHE": cache, "PYTHONPATH": os.getcwd()}
        for part in parts:
            passed, section = run(*part, environment)
            sections.append(section)
            everything_passed &= passed
            Path(report).write_text("\n".join(sections), encoding="utf-8")
    print(f"The report is {report}.")
    return not everything_passed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
