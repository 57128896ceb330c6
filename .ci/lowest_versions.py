"""Print the requirements for `make test-lowest`, in the format of `pip install --requirement`."""

import tomllib
from pathlib import Path

# The extras for users, except `torch` and `cuda`, which are downloads of several gigabytes.
LIGHT_EXTRAS = ("parquet", "plots", "text", "geo", "cluster")
# Newer versions of these make the lowest pyarrow and matplotlib raise deprecation warnings, which
# the tests treat as errors.
INDIRECT_LIMITS = ("pandas<3", "pyparsing<3.3")

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
extras = settings["project"]["optional-dependencies"]

declared = settings["project"]["dependencies"] + [
    requirement for name in LIGHT_EXTRAS for requirement in extras[name]
]
lowest = {requirement.replace(">=", "==") for requirement in declared}
for_tests = settings["tool"]["cibuildwheel"]["test-requires"] + ["pytest-xdist"]
torch_and_triton = [name for name in extras["dev"] if name.startswith(("torch==", "triton"))]

print(*sorted(lowest), *INDIRECT_LIMITS, *for_tests, *torch_and_triton, sep="\n")
