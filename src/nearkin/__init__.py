"""Locality-sensitive hashing with verified results, at the recall you ask for."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"  # The build backend reads the distribution's version from this line.

if TYPE_CHECKING:
    from nearkin.api import *  # noqa: F403
else:
    # Loaded on first use, so that `nearkin --help` does not wait for NumPy and Numba.

    def __getattr__(name):
        """Return the public attribute `name` from `nearkin.api`, which is imported on first use."""
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("nearkin.api")
            if name in ("__all__", *api.__all__):
                return getattr(api, name)
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")

    def __dir__():
        """Return the public names."""
        return __getattr__("__all__")
