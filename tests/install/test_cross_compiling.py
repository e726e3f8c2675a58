"""The runtime and generated programs build for other machines, with the compiler in the ziglang package."""

import itertools
import struct
import sys
from types import SimpleNamespace

import pytest

from bricks import config
from bricks.compile.c import building, executable, toolchain
from bricks.compile.c.module import Library
from tests.install.train import MODELS, main_loop

# For each target: sys.platform, and how its libraries begin, up to the number of the processor (ELF or Mach-O).
TARGETS = {
    "aarch64-linux-gnu": ("linux", "<4s14xH", (b"\x7fELF", 183)),
    "aarch64-macos": ("darwin", "<II", (0xFEEDFACF, 0x0100000C)),
    "x86_64-macos": ("darwin", "<II", (0xFEEDFACF, 0x01000007)),
}


class Captured(Exception):
    pass


@pytest.fixture(scope="module")
def recipes():
    """What the first step of each model asks to have built, and every kind of product."""
    kinds = itertools.product(["float32", "float64"], [False, True])
    found = [executable._recipe(Library("multiply", dtype, nested)) for dtype, nested in kinds]

    def capture(wanted):
        found.extend(wanted)
        raise Captured

    with pytest.MonkeyPatch.context() as patch, config.override(backend="c"):
        patch.setattr(executable, "libraries", capture)
        for name in MODELS:
            loop = main_loop(name)
            with pytest.raises(Captured):
                loop.algorithm.initialize()
                loop.algorithm.process_batch(next(loop.data_stream.get_epoch_iterator(as_dict=True)))
    return found


@pytest.mark.parametrize("target", TARGETS)
def test_everything_compiles_and_links_for(target, recipes, tmp_path, monkeypatch):
    system, layout, header = TARGETS[target]
    vectors = toolchain._AVX2 if target.startswith("x86_64") else []
    monkeypatch.setattr(toolchain, "processor_flags", lambda: vectors)
    monkeypatch.setattr(building, "sys", SimpleNamespace(platform=system))
    with config.override(cc=f"{sys.executable} -m ziglang cc -target {target}", cache=tmp_path):
        built = set(building.libraries(recipes))
    assert len(built) == 4 + len(MODELS) + 1
    assert {struct.unpack_from(layout, path.read_bytes()) for path in built} == {header}
