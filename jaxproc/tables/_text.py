"""From a file's bytes to lines of text."""

import gzip
import io
import unicodedata
import zlib
from pathlib import Path

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_lines(path: Path) -> list[str]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
    # Left to choose from every encoding, it takes many short UTF-8 and Windows files for something else.
    # Bytes are hardly ever valid UTF-8 by chance, so that reading beats one that looks tidier.
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0)
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if decoded is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    text = unicodedata.normalize("NFC", str(decoded))  # macOS writes an accent as a character of its own
    return io.StringIO(text.strip("\ufeff\x1a").replace("\u00a0", " "), newline=None).readlines()
