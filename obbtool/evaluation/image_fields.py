"""A CSV file with a row for each image, which says such things as its weather or its sensor."""

import re

from obbtool.core.errors import ObbError, listed, quoted
from obbtool.core.names import Name, index_or_name
from obbtool.io.files.source import InputFile
from obbtool.io.tables.cells import rows_of

_COLUMN = re.compile(r"(.+\.[ct]sv(?:\.gz)?)(?::(.+))?", re.IGNORECASE)
_IMAGE_COLUMNS = ("image", "file_name", "filename", "file", "image_id", "id", "name")
_DELIMITERS = ",;\t|"


def column_in_file(text: str) -> tuple[str, dict[Name, str]] | None:
    """The column that "images.csv:weather" means: its name, and each image's cell.

    A file of two columns needs no colon. None if the text names no CSV file.
    """
    if not (match := _COLUMN.fullmatch(text)):
        return None
    file = InputFile(match[1])
    content = file.utf8().decode()
    delimiter = max(_DELIMITERS, key=content.lstrip().partition("\n")[0].count)
    rows = rows_of(content, delimiter, file.name)
    header = [cell.strip() for cell in next(rows, (0, []))[1]]
    names = [cell.casefold() for cell in header]
    if (image := next((names.index(n) for n in _IMAGE_COLUMNS if n in names), None)) is None:
        raise ObbError(
            f"{file.name}: the first row ({listed(header)}) has no column named 'image'. Begin the "
            "file with a header such as image,weather."
        )
    others = [place for place, name in enumerate(names) if name and place != image]
    chosen = [place for place in others if not match[2] or names[place] == match[2].casefold()]
    if len(chosen) != 1:
        raise ObbError(
            f"{file.name}: name one of its columns ({listed(header[place] for place in others)}), "
            f"as in {file.name}:{header[others[0]] if others else 'weather'}."
        )

    values: dict[Name, str] = {}
    for line, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise ObbError(
                f"{file.name}, line {line}: this row has more fields than the header. Put quotes "
                f"round any field that holds {quoted(delimiter)}."
            )
        name, value = ([*cells, *[""] * len(header)][place].strip() for place in (image, chosen[0]))
        if values.setdefault(index_or_name(name), value) != value:
            raise ObbError(f"{file.name}, line {line}: {quoted(name)} has two values. Keep one.")
    return header[chosen[0]], values
