"""The earlier place of `trees.find_files`."""

from obbtool.io.files.trees import find_files

files_of = find_files
