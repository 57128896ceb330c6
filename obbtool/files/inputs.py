"""From a path to the files that it stands for."""

from pathlib import Path

from obbtool.errors import ObbError
from obbtool.files import layouts
from obbtool.files.bystanders import YAML_SUFFIXES
from obbtool.files.data_yaml import DataYaml
from obbtool.files.folders import select
from obbtool.files.selection import Search, Selection
from obbtool.files.source import InputFile
from obbtool.files.trees import Tree


def files_of(given: InputFile, search: Search) -> Selection:
    """For a file, a folder, a zip or a path within one, a data set or a run."""
    found = _files_of(given, search)
    if search.split and not found.is_split:
        raise ObbError(
            f"{given.name}: this is not a data set with splits. Name its data.yaml or its root "
            "folder, or choose no split."
        )
    return found


def split_names(given: InputFile, search: Search) -> list[str]:
    """Those of a data set's splits that have labels on disk. None for any other input."""
    tree, path = Tree(), Path(given.name)
    if given.suffix in YAML_SUFFIXES and not given.is_folder():
        return layouts.labelled_splits(DataYaml.read(tree, path))
    return layouts.splits_in(tree, path, search) if given.is_folder() else []


def _files_of(given: InputFile, search: Search) -> Selection:
    tree, path, is_yaml = Tree(), Path(given.name), given.suffix in YAML_SUFFIXES
    if archive := given.enclosing_zip():
        tree = _zip_tree(InputFile(archive))
    elif not (is_yaml or given.is_collection()):
        return Selection([given], is_collection=False)
    elif not (is_yaml or given.is_folder()):
        tree = _zip_tree(given)
    if is_yaml and not tree.is_folder(path):
        return layouts.from_yaml(DataYaml.read(tree, path), search)
    if tree.is_archive and tree.is_file(path):
        return Selection(tree.files([path]), is_collection=False)
    return layouts.from_folder(tree, path, search) or select(tree, path, search)


def _zip_tree(file: InputFile) -> Tree:
    from obbtool.files.zips import ZipTree

    return ZipTree(file)
