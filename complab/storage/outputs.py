"""Writing to a folder that the user chose, without losing anything that is in it.

A file that complab did not write is never touched. One that it did write may have been edited since,
so it is copied to `earlier/N` before it is replaced or removed.
"""

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from complab.errors import InputError
from complab.storage.files import make_folder, write_atomically

SIGNATURE = "Written by complab"
"""In the metadata of every figure, and the first line of every LaTeX or Markdown table."""

_MARKS = {
    ".json": rb'\A\{\s*"format_version"',
    ".csv": rb"\A[^\n]*\bformat_version\b",
    ".html": rb"complab report</title>",
}


def is_ours(path: Path) -> bool:
    """Whether the file bears the mark that complab gives files of its type."""
    if path.is_symlink() or not path.is_file():
        return False
    return bool(re.search(_MARKS.get(path.suffix, SIGNATURE.encode()), path.read_bytes()))


def check_free(paths: Iterable[Path]) -> None:
    """Refuse unless complab may write each of `paths`. Call it before long work, too."""
    for path in paths:
        if os.path.lexists(path) and not is_ours(path):
            raise InputError(
                f"{path}: complab did not write this file, and will not replace it. "
                "Move it, or choose another `--out`."
            )


def replace_outputs(out: Path, contents: Mapping[str, bytes], others: Iterable[str] = ()) -> None:
    """Write `contents` by their paths under `out`, and remove the `others` that complab wrote earlier."""
    make_folder(out)
    check_free(out / name for name in contents)
    present = [name for name in dict.fromkeys([*contents, *others]) if is_ours(out / name)]
    try:
        if any((out / name).read_bytes() != contents.get(name) for name in present):
            earlier = next(path for n in itertools.count(1) if not (path := out / f"earlier/{n}").exists())
            for name in present:
                (earlier / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(out / name, earlier / name)
        for name, content in contents.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(out / name, content)
        for name in set(present) - set(contents):
            (out / name).unlink()
    except OSError as error:
        raise InputError(
            f"{error.filename or out}: cannot be written ({error.strerror}). Choose another `--out`."
        ) from None
