"""Which compiler is chosen."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bricks.compile.c import toolchain


@pytest.mark.parametrize(("status", "expected"), [(0, "/usr/bin/cc"), (2, sys.executable)], ids=["xcode", "no xcode"])
def test_ziglang_is_chosen_over_the_placeholders_of_macos(status, expected, tmp_path, monkeypatch):
    (tmp_path / "ziglang.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(toolchain, "sys", SimpleNamespace(platform="darwin", executable=sys.executable))
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, status))
    command, _ = toolchain._find_compiler("")
    assert command[0] == expected
