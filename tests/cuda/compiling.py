"""``python -m tests.cuda.compiling SCRIPT ARGUMENT...`` runs a script briefly, on the CPU.

Each function that it makes is also built for two GPU architectures by the real NVRTC.
"""

import os
import runpy
import sys

from bricks import MainLoop
from bricks.compile import functions
from bricks.compile.cuda import nvrtc
from bricks.compile.cuda.executable import print_module
from bricks.compile.pipeline import compile_program
from bricks.extensions import FinishAfter


def build_for_gpus(program):
    source = print_module(compile_program(program, (), (), gpu=True))[0].source()
    for architecture in ("sm_80", "sm_90"):
        assert nvrtc.build(source, architecture).startswith(b"\x7fELF")


def main():
    make_function, run = functions.Function.__init__, MainLoop.run

    def make_and_build(self, program, *others):
        make_function(self, program, *others)
        build_for_gpus(program)
        print("Built for GPUs.")

    def run_briefly(self):
        self.extensions.append(FinishAfter(after_n_batches=40, after_n_epochs=1, name="briefly"))
        run(self)

    functions.Function.__init__, MainLoop.run = make_and_build, run_briefly
    sys.argv.pop(0)
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
