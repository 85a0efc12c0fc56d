"""The checks and the error translation that apply to every format's writer."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from nearkin.errors import DataError
from nearkin.io.formats.base import FileFormat


def check_column_names(file_format: FileFormat, schema: pa.Schema) -> None:
    """Raise DataError if `schema` has duplicate names and `file_format` does not allow them."""
    if file_format.requires_unique_names and len(set(schema.names)) < len(schema.names):
        raise DataError(
            f"A .{file_format.name} file needs a different name for each column, not {schema.names}. Rename them."
        )


@contextlib.contextmanager
def guard_write(file_format: FileFormat, schema: pa.Schema) -> Iterator[None]:
    """Check the names in `schema`, then raise DataError for a type or a value that the writer in the block rejects."""
    check_column_names(file_format, schema)
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(
            f"The rows cannot be written as {file_format.name}. Write to a directory, which keeps each input's format. "
            f"({error})"
        ) from None
