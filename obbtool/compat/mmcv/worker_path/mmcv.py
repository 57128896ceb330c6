"""What a spawned worker finds when it first imports `mmcv`. It repeats its parent's `install`.

`install` imports the real mmcv, and the import statement then gives that instead of this module.
"""

import sys
from pathlib import Path

from obbtool.compat.mmcv import install

if __name__ == "mmcv":
    sys.path.remove(str(Path(__file__).parent))
    del sys.modules["mmcv"]
    install(force=True)
