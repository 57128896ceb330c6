"""From a path to the files that it stands for."""

from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile
from obbtool.io.files.trees import YAML_SUFFIXES, Search, Selection


def files_of(given: InputFile, search: Search) -> Selection:
    """For a file, a folder, a zip or a path within one, a data set or a run."""
    if given.suffix in YAML_SUFFIXES or given.enclosing_zip() or given.is_collection():
        from obbtool.io.files.layouts import files_in

        found = files_in(given, search)
    else:
        found = Selection([given], is_collection=False)
    if search.split and not found.is_split:
        raise ObbError(
            f"{given.name}: this is not a data set with splits. Name its data.yaml or its root "
            "folder, or choose no split."
        )
    return found
