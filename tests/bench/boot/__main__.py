"""Lets `python3 tests/bench/boot` run the package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from boot.cli import main

    sys.exit(main())
