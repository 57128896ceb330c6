"""Recognise numbers in text files."""

import re

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I | re.ASCII)


def is_number(field: str) -> bool:
    return len(field) < 400 and bool(_NUMBER.fullmatch(field))
