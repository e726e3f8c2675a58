"""With this folder and the repository's root on PYTHONPATH, every Python process has the emulated GPU."""

from tests.cuda.emulator import install

install()
