"""Selecting the backend for a measure and an input."""

import functools
import importlib

from nearkin.backends.base import Backend
from nearkin.errors import OptionError
from nearkin.metrics import get_default_measure
from nearkin.options import Options
from nearkin.pipeline.encode import Encoder
from nearkin.runtime.engine import Engine
from nearkin.types import Form


@functools.cache
def get_backend(name: str) -> Backend:
    """Return the backend called `name`. It is imported on first use, so a job loads only the one that it runs."""
    backend: Backend = importlib.import_module(f"nearkin.backends.{name}.backend").BACKEND
    return backend


def select_backend(options: Options, form: Form) -> tuple[Backend, Options]:
    """Return the backend for rows of `form`, and `options` with its measure resolved."""
    resolved = options.resolve_defaults(get_default_measure(form, is_ranked=options.IS_RANKED))
    for backend in map(get_backend, resolved.metric.backends):
        if backend.supports_input(resolved, form):
            return backend, resolved
    raise OptionError(f"No backend implements {resolved.measure} for {form}.")


def create_encoder(
    options: Options, form: Form, engine: Engine, *, with_lengths: bool = False
) -> tuple[Encoder, Backend, Options]:
    """Create an encoder for rows of `form`, which records each row's length if `with_lengths`.

    Returns:
        The encoder, the selected backend, and `options` with a measure.
    """
    backend, resolved = select_backend(options, form)
    encoder = backend.create_encoder(resolved, engine, with_lengths=with_lengths)
    encoder.suggests_measure = options.measure is None
    return encoder, backend, resolved
