"""Find the splits of an input that is a data set, and make a source for each."""

import os
from pathlib import Path

from obbtool.io.files.layouts import DataSet, find_data_set
from obbtool.io.files.source import InputFile
from obbtool.io.reading import Source, file_search_rules


def data_set_of(source: Source) -> DataSet | None:
    """The data set that this input names. None for any other input, or if one split was chosen."""
    if len(source.paths) != 1 or source.options.split:
        return None
    return find_data_set(InputFile(source.paths[0]), file_search_rules(source.options))


def source_of_split(source: Source, split: str) -> Source:
    """One split of a data set. If the folder of images has a subfolder for it, that is used."""
    images = source.options.images
    if images and (subfolder := Path(images, split)).is_dir():
        images = os.fspath(subfolder)
    return Source(source.given, source.options.replace(split=split, images=images))
