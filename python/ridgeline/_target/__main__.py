"""What the compiled command becomes when its target is a .py file."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # The package that came with the command is the one to use, and this folder's modules must hide no others.
    home = str(Path(__file__).parents[2])
    sys.path[:] = [path for path in sys.path if Path(path).resolve() != Path(__file__).parent.resolve()]
    if home not in sys.path:
        sys.path.insert(0, home)

    from ridgeline._target.host import main

    main([sys.executable, __file__], sys.argv[1:])
