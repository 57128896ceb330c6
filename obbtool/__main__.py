"""The process of the `obbtool` command, tuned to start and end quickly. `cli` does the work."""

import atexit
import gc
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

import obbtool

_CORE = "obbtool.backends.cpu._core"


def main() -> None:
    """The entry point. Unlike the library, it may change the settings of the whole process."""
    # obbtool does not use BLAS, and starting its threads takes much of NumPy's import time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Records hold no cycles, so the collector would only walk them again and again.
    gc.disable()
    _tune_allocators()
    _import_msgspec()
    from obbtool import cli  # The settings above must come first, to make this import faster.

    try:
        cli.main()
    except SystemExit as stop:
        # As an exit handler, it runs after other threads have ended and a profiler has printed.
        if isinstance(stop.code, int):
            atexit.register(_exit_at_once, stop.code)
        raise


def _tune_allocators() -> None:
    """Make the C library and Python use huge pages and reuse memory, to save page faults.

    The core is loaded without its parent packages, because they would import NumPy first. If the
    core is missing, `obbtool.backends.cpu` reports that later.
    """
    folders = [os.path.join(root, "backends", "cpu") for root in obbtool.__path__]
    spec = PathFinder.find_spec(_CORE, folders)
    if spec and spec.loader and _CORE not in sys.modules:
        core = sys.modules[_CORE] = module_from_spec(spec)
        spec.loader.exec_module(core)
        core.reuse_freed_memory()
        core.tune_python_allocator()


def _import_msgspec() -> None:
    """Import msgspec without typing_extensions, which is optional for it and slow to import."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        import_module("msgspec")
        del sys.modules["typing_extensions"]


def _exit_at_once(status: int) -> None:
    """Run the other exit handlers, and then exit without freeing each module and object."""
    atexit.unregister(_exit_at_once)
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
