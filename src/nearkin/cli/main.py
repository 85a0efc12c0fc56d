"""The entry point: registers the commands, and turns errors and signals into exit codes."""

import contextlib
import gc
import importlib
import os
import pkgutil
import signal
import sys
from typing import NoReturn

from cyclopts import App, CycloptsPanel, Parameter

from nearkin import __version__
from nearkin.cli import commands
from nearkin.cli.glob_guard import check_against_arguments, check_output_arguments
from nearkin.cli.terminal import escape_control_characters, log_to_stderr, prepare_standard_streams
from nearkin.errors import NearkinError

BROKEN_PIPE_EXIT_CODE = 141  # 128 + SIGPIPE, as a shell reports it after `| head`
GC_THRESHOLD = 1_000_000  # allocations between collections: the imports create many objects and no garbage
TERMINATION_SIGNALS = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)

app = App(
    name="nearkin",
    version=__version__,
    help="Find near-duplicates. Every match is verified exactly, and found with the recall that you ask for.",
    help_format="plaintext",
    default_parameter=Parameter(
        negative=(),
        consume_multiple=False,
        show_default=lambda value: None if value in ((), None) or value is False else value,
    ),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

for module_info in pkgutil.iter_modules(commands.__path__):
    app.command(importlib.import_module(f"{commands.__name__}.{module_info.name}").COMMAND)


def run(arguments: list[str]) -> int:
    """Run a command and return its exit code."""
    try:
        check_output_arguments(arguments)
        check_against_arguments(arguments, app)
        app(arguments, error_formatter=lambda error: CycloptsPanel(_sanitize_message(str(error), arguments)))
        sys.stdout.flush()
    except BrokenPipeError:
        return BROKEN_PIPE_EXIT_CODE
    except (NearkinError, OSError) as error:
        _print_error(str(error), arguments)
        return 1
    except MemoryError as error:
        _print_error(f"out of memory. {str(error) or 'Set --memory, so that the job spills to disk.'}", arguments)
        return 1
    except UnicodeEncodeError as error:
        text = _sanitize_message(error.object, arguments)  # before it is truncated
        _print_error(f"{text:.200} is not valid {error.encoding}. If it is a file name, rename the file.", arguments)
        return 1
    except KeyboardInterrupt:
        _print_error("interrupted", arguments)
        return 128 + signal.SIGINT
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    return 0


def _sanitize_message(message: str, arguments: list[str]) -> str:
    """Return `message` without control characters, and without the secrets of any URI in `arguments`."""
    from nearkin.io.storage.uris import redact_message

    return escape_control_characters(redact_message(message, arguments))


def _print_error(message: str, arguments: list[str]) -> None:
    """Print `message` on standard error, without the secrets of any URI in `arguments`."""
    with contextlib.suppress(OSError):  # If standard error is closed too, only the exit code is left.
        print(f"nearkin: {_sanitize_message(message, arguments)}", file=sys.stderr, flush=True)


def _handle_termination_signals() -> None:
    """Raise KeyboardInterrupt on each signal, so that unfinished outputs are removed. `nohup` stays in effect."""
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit the process with its exit code."""
    gc.set_threshold(GC_THRESHOLD)
    _handle_termination_signals()
    prepare_standard_streams()
    log_to_stderr()
    exit_code = run(sys.argv[1:])
    with contextlib.suppress(OSError):  # `run` has flushed, unless it has reported an error.
        sys.stdout.flush()
    # A normal exit would wait for abandoned threads, and then take a tenth of a second to unload Numba.
    os._exit(exit_code)
