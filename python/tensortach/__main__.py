"""`python -m tensortach`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # -m puts the current folder first, where a user's onnx.py would shadow the package.
    if sys.path and Path(sys.path[0]) == Path.cwd():
        sys.path.append(sys.path.pop(0))

    from tensortach.cli import main

    main()
