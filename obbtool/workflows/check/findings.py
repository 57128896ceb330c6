"""One finding of `check`, as its JSON gives it."""

from typing import Any, NamedTuple

from obbtool.core.names import Name

LEAK = "split-leak"


class Finding(NamedTuple):
    kind: str
    severity: str
    place: str
    image: Name
    label: Name
    message: str
    split: str = ""
    """Empty unless the input is a whole data set."""

    def to_dict(self) -> dict[str, Any]:
        entry = self._asdict()
        if not self.split:
            del entry["split"]
        return entry
