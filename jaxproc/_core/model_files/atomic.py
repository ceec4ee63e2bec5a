"""Files that are written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from jaxproc._core.types import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Write a file whole or not at all.

    Args:
        path: The file to make or replace.

    Returns:
        A context manager. The binary file that it gives takes the path's place only if the block ends well.
    """
    path = Path(path).resolve()
    draft = path.with_name(f".{token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
