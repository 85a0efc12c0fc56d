"""The decorators that every kernel uses.

Kernels release the GIL and run without Numba's reference counting. They cannot allocate, so the caller passes every
output and scratch array; in return, a slice or a call to a helper costs nothing inside a loop.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.extending import overload

from nearkin.kernels.jit.cache import attach_cache
from nearkin.kernels.jit.source_digest import compute_module_digest

_CALLBACK_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_JIT_OPTIONS = {**_CALLBACK_OPTIONS, "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function, *, nogil: bool = True) -> Function:
    """Compile `function`, an entry point that Python calls, on first use, and cache the machine code on disk."""
    dispatcher = numba.njit(nogil=nogil, **_JIT_OPTIONS)(function)
    attach_cache(dispatcher, function, get_cache_directory())
    return cast(Function, dispatcher)


def python_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a `kernel` that holds the GIL, so that it can read Python objects."""
    return kernel(function, nogil=False)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which only kernels can call, and force it to be inlined."""
    _record_source(function)
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)(function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which only kernels can call, without forcing it to be inlined."""
    _record_source(function)
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_JIT_OPTIONS)(function))


def callback(signature: Any) -> Callable[[Callable[..., Any]], Callable[[], int]]:
    """Declare a C callback.

    Args:
        signature: The Numba signature of the C function.

    Returns:
        A decorator. It replaces a function with one that compiles it on first use and returns its address.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[], int]:
        _record_source(function)

        @functools.cache
        def compile_callback() -> Any:
            from numba.core.ccallback import CFunc

            c_function: Any = CFunc(function, (signature.args, signature.return_type), {}, dict(_CALLBACK_OPTIONS))
            attach_cache(c_function, function, get_cache_directory())
            c_function.compile()
            return c_function

        return lambda: int(compile_callback().address)

    return decorate


class OverloadedHelper:
    """A helper that is dispatched at compile time on the named tuple class of its first argument.

    A kernel that calls one is compiled once for each class, with only the implementation for that class.

    Args:
        declaration: A function with no body, which gives the helper its name and documents its signature.
    """

    def __init__(self, declaration: Callable[..., Any]) -> None:
        self.__name__ = declaration.__name__
        self.__qualname__ = declaration.__name__
        self._implementations: dict[type, Callable[..., Any]] = {}

        def select_implementation(first_type: Any, *_: Any) -> Callable[..., Any]:
            return self._implementations[first_type.instance_class]

        overload(self, jit_options={"forceinline": True, **_JIT_OPTIONS}, strict=False)(select_implementation)

    def __call__(self, *arguments: Any) -> Any:
        """Raise TypeError, since only compiled code can call a helper."""
        raise TypeError(f"Only a kernel can call {self.__name__}.")

    def register[Function: Callable[..., Any]](self, tuple_class: type) -> Callable[[Function], Function]:
        """Return a decorator that registers the implementation for `tuple_class`, which must be in the same module."""

        def decorate(function: Function) -> Function:
            # The cache key covers only the module of an argument's class.
            if function.__module__ != tuple_class.__module__:
                raise TypeError(
                    f"Define {self.__name__} for {tuple_class.__name__} in its module, {tuple_class.__module__}."
                )
            _record_source(function)
            self._implementations[tuple_class] = function
            return function

        return decorate


class MonomorphicKernel:
    """Calls `kernel` without Numba's type dispatch, which takes microseconds for named tuples.

    The arguments of every call must have the same types as those of the first.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._entry_point: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        """Call the kernel with `arguments` and return its result. The first call compiles it for their types."""
        if self._entry_point is None:
            self._entry_point = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self._entry_point(*arguments)


def _record_source(function: Callable[..., Any]) -> None:
    """Hash the module of `function` at import, since its file may be edited before a kernel is compiled."""
    compute_module_digest(function.__module__)


@functools.cache
def get_cache_directory() -> Path:
    """Return the directory of the compile cache's entries."""
    return Path(os.environ.get("NEARKIN_CACHE_DIR") or platformdirs.user_cache_dir("nearkin"), "kernels")
