"""The `ridgeline` command."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Become the compiled command."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    os.environ.setdefault("RIDGELINE_PYTHON", sys.executable)
    command = str(Path(__file__).parent / "bin" / "ridgeline")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
