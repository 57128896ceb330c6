"""Importing the libraries of the extra `geo`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from obbtool.core.errors import ObbError

INSTALL = "`pip install '.[geo]'` in obbtool's clone"


def library(name: str, purpose: str) -> Any:
    """`purpose` begins "... needs"."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise ObbError(f"{purpose} needs {name.partition('.')[0]}: run {INSTALL}.") from None


def is_installed(name: str) -> bool:
    return find_spec(name) is not None
