"""The files of a folder, a zip, a data set or a run."""

from pathlib import Path

from obbtool.io.files import layouts
from obbtool.io.files.bystanders import YAML_SUFFIXES
from obbtool.io.files.data_yaml import DataYaml
from obbtool.io.files.folders import select
from obbtool.io.files.selection import Search, Selection
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import Tree


def split_names(given: InputFile, search: Search) -> list[str]:
    """Those of a data set's splits that have labels on disk. None for any other input."""
    tree, path = Tree(), Path(given.name)
    if given.suffix in YAML_SUFFIXES and not given.is_folder():
        return layouts.labelled_splits(DataYaml.read(tree, path))
    return layouts.splits_in(tree, path, search) if given.is_folder() else []


def files_in(given: InputFile, search: Search) -> Selection:
    tree, path, is_yaml = Tree(), Path(given.name), given.suffix in YAML_SUFFIXES
    if archive := given.enclosing_zip():
        tree = _zip_tree(InputFile(archive))
    elif not (is_yaml or given.is_folder()):
        tree = _zip_tree(given)
    if is_yaml and not tree.is_folder(path):
        return layouts.from_yaml(DataYaml.read(tree, path), search)
    if tree.is_archive and tree.is_file(path):
        return Selection(tree.files([path]), is_collection=False)
    return layouts.from_folder(tree, path, search) or select(tree, path, search)


def _zip_tree(file: InputFile) -> Tree:
    from obbtool.io.files.zips import ZipTree

    return ZipTree(file)
