"""A page as one file, or as a folder with its pictures. There is no build step."""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from jinja2 import Environment, FunctionLoader, StrictUndefined

from obbtool import __version__
from obbtool.core.errors import ObbError, printable
from obbtool.evaluation.explorer import pictures
from obbtool.evaluation.explorer.cases import Cases
from obbtool.io.files.sink import staged_folder
from obbtool.io.files.source import FilePath
from obbtool.io.results.model import Best, Link

INDEX = "index.html"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


class Page(NamedTuple):
    name: str
    """That of its template and of its script, among the assets."""
    values: Mapping[str, Any]
    """For the template."""
    cases: Cases
    facts: Mapping[str, Any]
    """For the script."""

    def as_text(self) -> str:
        return self._rendered(*pictures.embedded(self.cases.by_interest()), "data:")

    def write_folder(self, target: FilePath) -> None:
        """An earlier report there is replaced. Any other page of that name is not."""
        index = Path(target, INDEX)
        if index.is_file() and b'name="generator" content="obbtool' not in index.read_bytes():
            raise ObbError(f"{index} is not a report, and would be lost. Choose another folder.")
        wanted = self.cases.by_interest()
        with staged_folder(target, [INDEX, *map(pictures.file_name, wanted)]) as staging:
            sources, remark = pictures.written(wanted, staging)
            page = self._rendered(sources, remark, "'self' file:")
            (staging / INDEX).write_text(page, "utf-8")

    def _rendered(self, sources: Mapping[int, str], remark: str, allowed: str) -> str:
        environment = Environment(
            loader=FunctionLoader(_asset),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: printable(value) if type(value) in (str, Link, Best) else value,
        )
        environment.tests |= {
            "link": lambda v: isinstance(v, Link),
            "best": lambda v: isinstance(v, Best),
        }
        script = "".join(_modules(f"{self.name}.js", set()))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        data = msgspec.json.encode({**self.cases.to_dict(sources), **self.facts}).decode()
        return environment.get_template(f"{self.name}.html").render(
            **self.values,
            version=__version__,
            policy=f"default-src 'none'; img-src {allowed}; style-src 'unsafe-inline'; "
            f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'",
            pictures=remark,
            style=_asset("style.css"),
            data=data.replace("<", r"\u003c"),  # No name can then end the element that holds it.
            script=script,
        )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _modules(name: str, seen: set[str]) -> Iterator[str]:
    """A module after those that it imports. Joined, they share one scope, and need no request."""
    seen.add(name)
    for imported in _IMPORT.findall(source := _asset(name)):
        if imported not in seen:
            yield from _modules(imported, seen)
    yield _IMPORT.sub("", source)
