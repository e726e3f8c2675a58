"""The Python blocks of each page run as one script, train.py, and print what its `output` blocks show."""

import struct
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cli.test_resume import ENVIRONMENT
from tests.distributed.jobs import mpiexec
from tests.docs.pages import MANUAL, blocks, name_of

# These go on from surroundings.py. Every other page stands alone.
FRAGMENTS = {"algorithms", "checkpoint-format", "monitoring", "resuming", "training-loop", "watching"}


def write_blank_fashion_mnist(folder):
    """With these files in place, `download=True` has nothing to fetch."""
    folder.mkdir()
    for prefix, count in (("train", 60_000), ("t10k", 10_000)):
        for name, shape, size in (("images-idx3", (count, 28, 28), count * 784), ("labels-idx1", (count,), count)):
            header = struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape)
            with (folder / f"{prefix}-{name}-ubyte").open("wb") as file:
                file.write(header)
                file.truncate(len(header) + size)


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python")], ids=name_of)
def test_the_samples_run_and_print_what_is_shown(page, tmp_path):
    source = "".join(block for block in blocks(page, "python") if "import torch" not in block or find_spec("torch"))
    (tmp_path / "train.py").write_text(source, "utf-8")
    if "FashionMNIST" in source:
        write_blank_fashion_mnist(tmp_path / "fashion-mnist")
    if "distributed=True" in source:
        result = mpiexec(2, "train.py", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="")
    else:
        script = ["-m", "tests.docs.surroundings", "train.py"] if page.stem in FRAGMENTS else ["train.py"]
        environment = ENVIRONMENT | {"BRICKS_DATA": str(tmp_path), "PYTHONIOENCODING": "utf-8"}
        command = [sys.executable, "-W", "error", *script]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    for shown in blocks(page, "output"):
        assert shown in result.stdout
