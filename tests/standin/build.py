"""Builds the C sources into a content-addressed `libcuda.so.1`, and a cuBLAS on top of it."""

import functools
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
SOURCES = PACKAGE / "native"
CACHE = PACKAGE.parents[1] / ".cache" / "standin"
LIBRARY_NAME = "libcuda.so.1"

# Run by the library in a process that has not imported this package and may not find it.
_BOOTSTRAP = f"""
import importlib, sys
sys.path.insert(0, {str(PACKAGE.parents[1])!r})
try:
    importlib.import_module({__package__!r}).install()
finally:
    del sys.path[0]
"""
_OPTIONS = (
    *("-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fno-semantic-interposition"),
    *("-ffp-contract=off", "-frounding-math", "-fno-math-errno", "-Wl,-Bsymbolic"),
    f"-Wl,-soname,{LIBRARY_NAME}",
    "-DBOOTSTRAP=" + json.dumps(f"exec({_BOOTSTRAP!a}, {{}})"),
)


@functools.cache
def library_directory() -> Path:
    """The directory to put on `LD_LIBRARY_PATH` for a subprocess. Builds on first use."""
    digest = hashlib.sha256(repr((_OPTIONS, os.uname().machine)).encode())
    for source in sorted(SOURCES.rglob("*.[ch]")):
        digest.update(source.read_bytes())
    directory = CACHE / digest.hexdigest()[:16]
    _build(directory / LIBRARY_NAME, *_OPTIONS, *sorted(SOURCES.glob("*.c")), "-lm", "-ldl")
    return directory


def cublas_path() -> str:
    """It has no soname, or a CUDA build of torch would take it for the real one."""
    driver = library_directory() / LIBRARY_NAME
    path = driver.parent / "cublas" / "libcublas.so.13"
    source = SOURCES / "cublas" / "entry.c"
    _build(path, "-Wall", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN/..", source, driver)
    # cuda-python's finder loads this one first, and nothing calls it.
    _build(path.with_name("libcublasLt.so.13"), "-shared", "-xc", os.devnull)
    return str(path)


def _build(library: Path, *arguments) -> None:
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Parallel test workers may all build; the rename lets none see half a file.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            output = Path(scratch) / library.name
            subprocess.run(["gcc", *arguments, "-o", output], check=True)
            output.replace(library)
