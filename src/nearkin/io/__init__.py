"""Reading and writing users' files. `register_format` adds a file format."""

import importlib
from typing import TYPE_CHECKING

# Imported on first use, so that `nearkin --help` does not import PyArrow.
_MODULE_BY_NAME = {
    "FileFormat": "nearkin.io.formats.base",
    "Reader": "nearkin.io.formats.reader",
    "TypedReader": "nearkin.io.formats.typed_reader",
    "register_format": "nearkin.io.formats.registry",
}

__all__ = ["FileFormat", "Reader", "TypedReader", "register_format"]

if TYPE_CHECKING:
    from nearkin.io.formats.base import FileFormat
    from nearkin.io.formats.reader import Reader
    from nearkin.io.formats.registry import register_format
    from nearkin.io.formats.typed_reader import TypedReader
else:

    def __getattr__(name):
        """Return the public attribute `name`, importing the module that defines it."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
