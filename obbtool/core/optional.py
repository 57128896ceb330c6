"""Optional libraries, which are imported when they are first needed."""

from importlib import import_module
from typing import Any

from obbtool.core.errors import ObbError

_EXTRAS = {
    "distributed": "cluster",
    "matplotlib": "plots",
    "pyarrow": "parquet",
    "pyogrio": "geo",
    "pyproj": "geo",
    "rasterio": "geo",
    "shapely": "geo",
    "torch": "torch",
    "triton": "cuda",
}
"""The extra of obbtool that installs each library."""


def require(module: str, purpose: str, extra: str | None = None) -> Any:
    """Import a module, or raise an error that says how to install it.

    `purpose` is what needs it, such as "Parquet". `extra` replaces the library's usual extra.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError:
        library = module.partition(".")[0]
        raise ObbError(
            f"{purpose} needs the package {library}, which is not installed. "
            f"{install_advice(library, extra)}"
        ) from None


def install_advice(library: str, extra: str | None = None) -> str:
    """A sentence that says how to install an optional library."""
    if extra := extra or _EXTRAS.get(library):
        return f"Run `pip install '.[{extra}]'` in the folder of obbtool's source code."
    return f"Run `pip install {library}`."
