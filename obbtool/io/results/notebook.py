"""Show a result in a notebook, as HTML."""

from collections.abc import Iterable
from html import escape

from obbtool.core.errors import printable
from obbtool.io.results.model import Block, Section


def as_html(blocks: Iterable[Block]) -> str:
    parts = (_table(b) if isinstance(b, Section) else _tag("div", b) for b in blocks if b)
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "".join(parts) + "</div>"


def _table(section: Section) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{_tag('th', cells[0])}{''.join(_tag(tag, cell) for cell in cells[1:])}</tr>"

    caption = _tag("caption", section.title) if section.title else ""
    body = "".join(row(cells, "td") for cells in [*section.rows, *section.more_rows])
    foot = f"<tfoot>{row(section.total, 'td')}</tfoot>" if section.total else ""
    remark = _tag("p", section.remark) if section.remark else ""
    head = f"<thead>{row(section.header, 'th')}</thead>"
    return f"<table>{caption}{head}<tbody>{body}</tbody>{foot}</table>{remark}"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>"


class Frame:
    """A whole HTML page in an iframe, isolated from the notebook's styles and scripts."""

    def __init__(self, page: str, height: int) -> None:
        self._page, self._height = page, height

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="obbtool report" sandbox="allow-scripts" srcdoc="{escape(self._page)}" '
            f'style="width: 100%; height: {self._height}px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return '<A report. Outside a notebook, call save("report.html") and open that file.>'
