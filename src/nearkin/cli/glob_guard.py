"""Reject a command line in which the shell may have expanded a glob after a flag that takes one file.

The flag would take the first match, and the other matches would silently become inputs.
"""

import glob
import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclopts import App, CycloptsError, UnusedCliTokensError

from nearkin.errors import OptionError

OUTPUT_FLAGS = ("-o", "--output", "--removed", "--unmatched", "--kept-vectors", "--bad-rows", "--report")
END_OF_OPTIONS = "--"


def check_against_arguments(arguments: list[str], app: App) -> None:
    """Raise OptionError if several inputs are given and one directly follows the value of --against."""
    for _, (reference, following, *_) in _find_flags_with_several_values(arguments, ("--against",)):
        if _has_several_inputs(arguments, app):
            raise OptionError(
                f"It is ambiguous whether {following} is an input or a reference: --against takes one name, "
                f"here {reference}. Put the inputs first, and either quote the glob (INPUT --against 'DIRECTORY/*') or "
                f"repeat the flag (INPUT --against {shlex.quote(reference)} --against {shlex.quote(following)})."
            )


def check_output_arguments(arguments: list[str]) -> None:
    """Raise OptionError if an output and the inputs after it are what a glob over existing files expands to."""
    for flag, names in _find_flags_with_several_values(arguments, OUTPUT_FLAGS):
        if _is_glob_expansion(names):
            raise OptionError(
                f"It is ambiguous whether {names[0]} is an output or an input: it exists, and a glob after {flag} "
                f"would list it before {names[1]}. Name the output after {flag} or, to replace {names[0]}, put the "
                f"inputs first (INPUT {flag} {shlex.quote(names[0])})."
            )


def _has_several_inputs(arguments: list[str], app: App) -> bool:
    """Return whether `app` parses more than one input from `arguments`."""
    try:
        _, bound_arguments, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        # Inputs on both sides of a flag are left unused. Any other error is reported when the command runs.
        return isinstance(error, UnusedCliTokensError)
    return len(bound_arguments.arguments.get("inputs", ())) > 1


def _find_flags_with_several_values(arguments: list[str], flags: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each of `flags` that two or more names follow, with those names."""
    for index, argument in enumerate(arguments):
        if argument == END_OF_OPTIONS:
            return
        if argument in flags:
            names = list(itertools.takewhile(lambda name: not name.startswith("-"), arguments[index + 1 :]))
            if len(names) > 1:
                yield argument, names


def _is_glob_expansion(names: list[str]) -> bool:
    """Return whether the first two `names` are sorted files whose narrowest common glob matches only `names`."""
    first, second = names[:2]
    is_sorted = first < second or first.casefold() < second.casefold()  # Shells sort by the locale.
    if not is_sorted or not Path(first).is_file():
        return False
    prefix = _get_common_prefix(first, second)
    reversed_tails = [name.removeprefix(prefix)[::-1] for name in (first, second)]
    suffix = _get_common_prefix(*reversed_tails)[::-1]
    matches = set(glob.glob(f"{glob.escape(prefix)}*{glob.escape(suffix)}"))  # noqa: PTH207
    return Path(first).suffix == Path(second).suffix and {first, second} <= matches <= set(names)


def _get_common_prefix(first: str, second: str) -> str:
    """Return the longest common prefix of `first` and `second`."""
    equal_pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return "".join(character for character, _ in equal_pairs)
