"""`python -m obbtool.compat.mmcv SCRIPT ...` calls `install`, and then runs a Python script."""

import runpy
import sys
from pathlib import Path

from obbtool.compat.mmcv import install

if __name__ == "__main__":
    sys.argv = sys.argv[1:]
    if not (sys.argv and Path(sys.argv[0]).is_file()):
        sys.exit(
            "Give the path of a Python script, followed by its arguments. For example:\n"
            "python -m obbtool.compat.mmcv tools/train.py CONFIG"
        )
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))  # As `python SCRIPT` does.
    install()
    runpy.run_path(sys.argv[0], run_name="__main__")
