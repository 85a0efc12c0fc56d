"""The option groups and parameter types that the commands share. The `Args` of a class are its --help text."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter

from nearkin.io.formats.registry import list_format_names
from nearkin.metrics import DEFAULT_SET_MEASURE, Measure
from nearkin.options import MatchOptions, Options, ReadOptions, parse_delimiter

# Help and completion list the Literal's values. `str` admits the formats that are registered after this import.
FormatChoice: Any = Literal[*list_format_names()] | str


def _check_format_name(_: object, name: str | None) -> None:
    """Raise ValueError unless `name` is None or the name of a registered format."""
    if name is not None and name not in list_format_names():
        choices = ", ".join(f'"{choice}"' for choice in list_format_names())
        raise ValueError(f"Choose from: {choices}.")


@Parameter(name="*", group="Input and output")
@dataclass(frozen=True, kw_only=True)
class InputOptions(ReadOptions):
    """The read options, the roles of the auxiliary columns, and the form of the summary.

    Args:
        id: The column that identifies rows in the outputs. By default the row number across the inputs, from 0.
        within: Match only rows that have the same value in this column.
        group_by: Make one record of all the rows that have the same value in this column: the set of their values in
            --column.
        weight: With --group-by: the column that gives each value's weight.
        show: Add this column's values beside each result. Repeatable.
        bad_rows: Skip the rows that cannot be parsed, and list them in this file.
        json: Print the summary as JSON on standard output.
        quiet: Print no progress and no summary.
    """

    format: Annotated[FormatChoice | None, Parameter(validator=_check_format_name, metavar="CHOICE")] = None
    id: str | None = None
    within: str | None = None
    group_by: str | None = None
    weight: str | None = None
    show: tuple[str, ...] = ()
    bad_rows: str | None = None
    json: bool = False
    quiet: bool = False
    log_notes: Annotated[bool, Parameter(parse=False)] = False
    replaces_invalid_bytes: Annotated[bool, Parameter(parse=False)] = False


@Parameter(name="*", group="Second table")
@dataclass(frozen=True, kw_only=True)
class RightInputOptions:
    """The input options that differ for the second table.

    Args:
        right_column: Overrides --column.
        right_vectors: As --vectors, for the second table.
        right_id: Overrides --id.
        right_encoding: Overrides --encoding.
        right_sheet: Overrides --sheet.
        right_delimiter: Overrides --delimiter.
        right_header: With --no-header: the second table does have a header.
        right_no_header: As --no-header, for the second table only.
    """

    right_column: tuple[str, ...] = ()
    right_vectors: str | None = None
    right_id: str | None = None
    right_encoding: str | None = None
    right_sheet: str | None = None
    right_delimiter: str | None = None
    right_header: bool = False
    right_no_header: bool = False

    def __post_init__(self) -> None:
        parse_delimiter(self.right_delimiter, "--right-delimiter")


@Parameter(name="*", group="Engine")
@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """The selection of the engine.

    Args:
        engine: The engine that runs the job. The results are the same.
        master: With --engine spark: the cluster's URL, such as yarn or spark://host:7077. By default Spark's own
            setting.
    """

    engine: Literal["local", "spark"] = "local"
    master: str | None = None


class CliOptions(Options):
    """Options that distinguish explicit values from defaults. Only an explicit value can conflict with an index.

    Attributes:
        explicit_names: The names of the options that were passed to the constructor.
    """

    explicit_names: frozenset[str]

    def __new__(cls, **explicit_options: Any) -> Self:
        """Create an instance that records the names of `explicit_options`."""
        options = super().__new__(cls)
        object.__setattr__(options, "explicit_names", frozenset(explicit_options))
        return options


@dataclass(frozen=True, kw_only=True)
class LogsCliOptions(Options):
    """The options of `logs`, whose measure is fixed.

    Args:
        threshold: The minimum Jaccard similarity of the words of two masked lines, by default 0.8. At 1, they have the
            same words.
    """

    measure: Measure | None = DEFAULT_SET_MEASURE


class MatchCliOptions(MatchOptions):
    """The options of `match`.

    Args:
        measure: By default cosine for texts (of their TF-IDF weights) and for vectors of floats, and jaccard for sets.
            With --weight it is weighted-jaccard.
        threshold: The minimum similarity to list, or the maximum distance.
    """


def _merge_help(base_class: type, subclass: type) -> str:
    """Append the `Args` entries of `subclass` to the docstring of `base_class`, which must end with `Args`.

    Returns:
        The help text for all fields of `subclass`. Of two entries for the same option, the later one is shown.
    """
    _, _, subclass_entries = (subclass.__doc__ or "").partition("Args:")
    return (base_class.__doc__ or "").rstrip() + subclass_entries


CliOptions.__doc__ = Options.__doc__
MatchCliOptions.__doc__ = _merge_help(Options, MatchCliOptions)
LogsCliOptions.__doc__ = _merge_help(Options, LogsCliOptions)
InputOptions.__doc__ = _merge_help(ReadOptions, InputOptions)

OptionsParameter = Annotated[CliOptions, Parameter(name="*", group="Matching", parse="^(?!progress)")]
MatchOptionsParameter = Annotated[MatchCliOptions, Parameter(name="*", group="Matching", parse="^(?!progress)")]
LogsOptionsParameter = Annotated[
    LogsCliOptions, Parameter(name="*", group="Clustering", parse="^(?!progress|measure|shingle|normalize)")
]
AgainstParameter = Annotated[
    tuple[str, ...], Parameter(help="Match the rows against this reference table only. Repeatable.")
]
ReportParameter = Annotated[
    str | None, Parameter(help="The output for a web page that shows the result: a .html file.")
]
InputsParameter = Annotated[
    list[str],
    Parameter(name="INPUT", help="Files, directories, globs or URIs, read as one table; - is standard input."),
]
OUTPUT_PARAMETER = Parameter(name=["--output", "-o"], allow_leading_hyphen=True)

DEFAULT_OPTIONS = CliOptions()
DEFAULT_MATCH_OPTIONS = MatchCliOptions()
DEFAULT_LOGS_OPTIONS = LogsCliOptions()
DEFAULT_INPUT_OPTIONS = InputOptions()
DEFAULT_RIGHT_OPTIONS = RightInputOptions()
LOCAL_ENGINE = EngineOptions()
