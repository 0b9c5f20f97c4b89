"""Look briefly into a container, without indexing it, to see whether leaving it out would lose images."""

from __future__ import annotations

import lzma
import tarfile
import zipfile
import zlib
from itertools import islice
from typing import Any, BinaryIO

from .folder import EXTENSIONS, is_litter

TAR_MEMBERS = 200


def image_names(file: BinaryIO, kind: str) -> list[str] | None:
    """Some images' file names, or a table's columns of bytes. None if the container cannot be read."""
    try:
        if kind == "zip":
            paths = zipfile.ZipFile(file).namelist()
        elif kind == "tar":
            with tarfile.open(fileobj=file) as archive:
                paths = [member.name for member in islice(archive, TAR_MEMBERS)]
        else:
            return [field.name for field in schema_of(file, kind) if "binary" in str(field.type)]
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        NotImplementedError,
    ):
        return None
    names = (path.replace("\\", "/").rpartition("/")[2] for path in paths)
    return [name for name in names if name.lower().endswith(EXTENSIONS) and not is_litter(name)]


def schema_of(file: BinaryIO, kind: str) -> Any:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise ValueError('That needs pyarrow, which the "parquet" extra installs.') from None

    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    try:
        if kind == "parquet":
            return pq.read_schema(file)
        return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).schema
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"It is cut short or damaged, or is not {kind.title()}.") from None
