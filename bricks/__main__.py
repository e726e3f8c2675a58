"""``python -m bricks``."""

import os
import sys

from bricks.cli import main

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():
        del sys.path[0]  # The resumed script must find the modules that it found when it was run directly.
    sys.exit(main())
