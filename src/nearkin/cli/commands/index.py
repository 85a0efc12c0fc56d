"""The `nearkin index` commands."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from nearkin.cli.request import CommandRequest
from nearkin.cli.settings import (
    DEFAULT_INPUT_OPTIONS,
    DEFAULT_OPTIONS,
    OUTPUT_PARAMETER,
    CliOptions,
    InputOptions,
    InputsParameter,
    OptionsParameter,
)
from nearkin.options import DEFAULT_TOP_K

app = App(name="index", help="Store rows in a directory, to compare later rows with.")
COMMAND = app

DirectoryParameter = Annotated[Path, Parameter(name="DIR", help="The index directory.")]
ThreadsParameter = Annotated[int | None, Parameter(help="By default OMP_NUM_THREADS, else every core.")]


@app.command
def add(
    index_directory: DirectoryParameter,
    inputs: InputsParameter,
    /,
    *,
    options: OptionsParameter = DEFAULT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Add every row. A new index takes the matching options, which cannot be changed later."""
    from nearkin.cli import indexing

    indexing.add_rows(CommandRequest(inputs, options, input_options), index_directory)


@app.command
def query(
    index_directory: DirectoryParameter,
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str, OUTPUT_PARAMETER],
    threshold: float | None = None,
    budget: int | None = None,
    threads: ThreadsParameter = None,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """List each row's matches in the index.

    Args:
        output: The output for the pairs: left (the row), right (its match), score.
        threshold: Overrides the threshold of the index.
        budget: Read at most this many bucket entries for each row. It overrides the recall.
    """
    from nearkin.cli import indexing

    request = CommandRequest(inputs, CliOptions(threads=threads), input_options)
    indexing.query_index(request, index_directory, output, threshold, budget)


@app.command
def search(
    index_directory: DirectoryParameter,
    inputs: InputsParameter,
    /,
    *,
    output: Annotated[str, OUTPUT_PARAMETER],
    top: int = DEFAULT_TOP_K,
    threshold: float | None = None,
    recall: float | None = None,
    threads: ThreadsParameter = None,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """List each row's nearest rows in the index.

    Args:
        output: The output for the pairs: left (the row), right (its neighbour), score.
        top: The maximum number of neighbours for each row. Rows with nothing in common are not listed.
        threshold: The minimum similarity to list, or the maximum distance.
        recall: Overrides the recall of the index.
    """
    from nearkin.cli import indexing

    request = CommandRequest(inputs, CliOptions(threads=threads), input_options)
    indexing.search_index(request, index_directory, output, top, threshold, recall)


@app.command
def remove(
    index_directory: DirectoryParameter, /, *ids: str, id_file: Annotated[Path | None, Parameter(name="--from")] = None
) -> None:
    """Remove rows by id. If an id is not in the index, no row is removed.

    Args:
        id_file: A text file with more ids, one on each line.
    """
    from nearkin.cli import indexing

    indexing.remove_rows(index_directory, ids, id_file)


@app.command
def info(index_directory: DirectoryParameter, /, *, json: bool = False) -> None:
    """Print the index's options and size."""
    from nearkin.cli import indexing

    indexing.print_info(index_directory, json)


@app.command
def check(index_directory: DirectoryParameter, /) -> None:
    """Verify the checksum of every file, and fail if one differs."""
    from nearkin.cli import indexing

    indexing.check_index(index_directory)


@app.command
def compact(index_directory: DirectoryParameter, /) -> None:
    """Merge the segments, and reclaim the space of removed rows."""
    from nearkin.cli import indexing

    indexing.compact_index(index_directory)
