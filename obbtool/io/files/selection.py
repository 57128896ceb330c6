"""What to take from a folder, and the files that were taken."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from obbtool.core.image_names import image_key
from obbtool.core.names import Name
from obbtool.core.values import Value
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import Tree


class Search(Value, frozen=True):
    choices: Sequence[Collection[str]]
    """Sets of suffixes. The first that matches any file is taken."""
    known: Collection[str] = ()
    """Every suffix that has a reader. Empty where no other file is of interest."""
    recursive: bool | None = None
    """False leaves subfolders out on purpose. With None, one that may hold boxes is an error."""
    split: str | None = None
    default_split: str | None = None
    prefers_labels: bool = False
    prefix: str = ""
    """The last five are as in `ReadOptions`."""
    offers_recursive: bool = False
    """Whether the caller has that option."""

    @property
    def suffixes(self) -> set[str]:
        return {suffix for choice in self.choices for suffix in choice}

    def takes(self, suffix: str) -> bool:
        return any(suffix in choice for choice in self.choices)

    def rules_out(self, suffix: str) -> bool:
        """Whether such files are skipped on purpose, and so in silence."""
        return not self.takes(suffix) and (not self.known or suffix in self.known)


class Images(Value, frozen=True):
    """What a data set knows of a split's images, beside their labels."""

    tree: Tree
    pictures: Mapping[str, Path | None]
    """Every image by name, with or without labels, and its file if that is on disk."""
    aliases: Mapping[Name, Name]


class Selection(Value, frozen=True):
    files: list[InputFile]
    is_collection: bool = True
    """If so, boxes that name no image take their file's name."""
    is_split: bool = False
    subfolders: Mapping[str, str] = {}
    """Each file's subfolder, by the file's `name`, if they lie in several."""
    names_repeat: bool = False
    """If so, an image that is named after its file has the subfolder in its name."""
    left_out: Sequence[InputFile] = ()
    """The folder's files of another extension that has a reader."""
    images: Images | None = None
    classes: InputFile | None = None
    """The data set's file of class names."""


def do_repeat(paths: Collection[str]) -> bool:
    """Whether two of these images would have one name without their folders."""
    return len(set(map(image_key, paths))) < len(paths)
