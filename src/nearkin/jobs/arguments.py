"""The argument types of the public job functions, and the check of their keywords."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Protocol

from nearkin.errors import OptionError
from nearkin.io.source import Files
from nearkin.options import KeepName, Options
from nearkin.records.input_types import Paths, Records, RowValues


class ArrowDataset(Protocol):
    """A `pyarrow.dataset.Dataset`."""

    def get_fragments(self) -> Iterable[object]:
        """Return the fragments of the dataset, usually one for each file."""
        ...


type Data = Records | Files | Paths | str | ArrowDataset
type Labels = RowValues | tuple[RowValues, RowValues]  # a tuple for two collections
type ColumnNames = str | Sequence[str]
type Keep = KeepName | RowValues


def reject_unknown_keywords[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Make `function` raise OptionError, with a list of its options, for a keyword that it does not take."""
    code = inspect.unwrap(function).__code__  # `inspect.signature` would evaluate the annotations at import
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    option_names = ", ".join(parameter_names[code.co_argcount :])

    @functools.wraps(function)
    def call_function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if unknown_names := keywords.keys() - parameter_names:
            name = min(unknown_names)
            if name in (field.name for field in fields(Options)):
                raise OptionError(f"{function.__name__} takes no {name}. Its options are {option_names}.")
            raise OptionError(f"There is no option {name!r}. The options of {function.__name__} are {option_names}.")
        return function(*arguments, **keywords)

    return call_function
