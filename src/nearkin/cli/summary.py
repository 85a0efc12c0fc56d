"""The summary that a command prints when it finishes: sentences on standard error, or JSON on standard output."""

import json
import math
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from nearkin.cli.input_notes import (
    MAX_NOTE_COUNT,
    condense_notes,
    count_title_rows,
    describe_headers,
    format_headers,
    format_title_warning,
)
from nearkin.cli.input_table import InputTable
from nearkin.cli.settings import InputOptions
from nearkin.cli.terminal import escape_control_characters
from nearkin.io.formats.reader import Reader, format_count
from nearkin.io.storage.uris import redact_uri
from nearkin.options import Options, parse_shingle
from nearkin.pipeline.plan import Plan
from nearkin.results import Stats

# With fewer words than this, one changed word takes a pair of texts below 0.8 on five-word shingles.
SHORT_TEXT_WORD_COUNT = 50


@dataclass(frozen=True)
class Summary:
    """The outcome of any command that reads an input.

    Attributes:
        metrics: The command-specific keys of --json.
        lines: The same information as sentences.
        details: Further lines for the terminal, which a report omits.
        plan: How the job searched, if it had a plan.
        stats: The job's counters, if its executor collects them.
    """

    metrics: dict[str, Any]
    lines: list[str]
    details: list[str] = field(default_factory=list)
    plan: Plan | None = None
    stats: Stats | None = None

    @property
    def plan_lines(self) -> list[str]:
        """A line with the plan and the duration, or no line without a plan."""
        duration = "" if self.stats is None else f" Took {self.stats.seconds:.1f} s."
        return [] if self.plan is None else [f"Plan: {self.plan}.{duration}"]

    def print_summary(
        self, input_options: InputOptions, options: Options, tables: list[InputTable], shingle_advice_suffix: str = ""
    ) -> None:
        """Print the summary. The outputs must have been published, because the error for a failed write says so.

        Args:
            input_options: Selects sentences, JSON or no output.
            options: The options that the job used.
            tables: The input tables, whose notes and headers are included.
            shingle_advice_suffix: The end of the note that suggests another --shingle.

        Raises:
            BrokenPipeError: The reader closed the stream.
            OSError: The summary cannot be written for another reason.
        """
        try:
            self._print_lines(input_options, options, tables, shingle_advice_suffix)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OSError(f"The outputs were written, but the summary was not. {error.strerror or error}") from None

    def collect_notes(
        self, input_options: InputOptions, options: Options, tables: list[InputTable], shingle_advice_suffix: str = ""
    ) -> list[str]:
        """Return the notes about `tables` and about the job. The arguments are those of `print_summary`."""
        _, notes = summarize_bad_rows(tables)
        notes += collect_input_notes(tables)
        if self.plan is None or self.stats is None:
            return notes
        if self.stats.empty:
            notes.append(f"{format_count(self.stats.empty, 'row')} had no content and matched nothing.")
        if self.stats.scratch_bytes:
            megabytes = math.ceil(self.stats.scratch_bytes / 1e6)
            notes.append(f"The job exceeded its memory limit, and used {megabytes:,} MB of scratch files.")
        if _has_generic_stream(tables) and not input_options.format:
            notes.append("The stream was read as plain lines. If it is a table, add --format or --column.")
        return notes + _collect_shingle_notes(options.shingle, self.plan, self.stats, shingle_advice_suffix)

    def _print_lines(
        self, input_options: InputOptions, options: Options, tables: list[InputTable], shingle_advice_suffix: str
    ) -> None:
        """Implement `print_summary`, without its error handling."""
        readers = list_readers(tables)
        if (input_options.json or input_options.quiet) and count_title_rows(readers):
            print(escape_line(format_title_warning(readers)), file=sys.stderr)
        notes = self.collect_notes(input_options, options, tables, shingle_advice_suffix)
        if input_options.json:
            bad_row_metrics, _ = summarize_bad_rows(tables)
            output = self.metrics | bad_row_metrics
            if self.stats is not None:
                output |= asdict(self.stats)
            output |= describe_headers(readers)
            if self.plan is not None:
                output["plan"] = serialize_plan(self.plan)
            print(json.dumps(output | {"notes": notes}, default=str), flush=True)
        elif not input_options.quiet:
            lines = [*self.lines, *self.details, *format_headers(readers), *self.plan_lines, *notes]
            print(*map(escape_line, lines), sep="\n", file=sys.stderr)


def _has_generic_stream(tables: list[InputTable]) -> bool:
    """Return whether any of `tables` has a stream that was read in the generic format of plain lines."""
    return any(
        file.format and file.format.is_generic and not file.fingerprint for table in tables for file in table.files
    )


def _collect_shingle_notes(shingle: str, plan: Plan, stats: Stats, advice_suffix: str) -> list[str]:
    """Return the notes about texts that, according to `stats`, are too short for `shingle`."""
    unit, length = parse_shingle(shingle)
    notes = []
    short_row_count = stats.too_short + stats.other_too_short
    if short_row_count:
        breakdown = "" if stats.other_rows is None else f" ({stats.other_too_short:,} in the second table)"
        notes.append(
            f"{format_count(short_row_count, 'row')} had too few {unit} for one shingle of {length}{breakdown}. "
            "Such a row is not found inside a longer text, unless --shingle is shorter."
        )
    is_sensitive_to_edits = unit == "words" and length > 1 and not plan.metric.is_asymmetric
    if is_sensitive_to_edits and stats.median_words is not None and stats.median_words < SHORT_TEXT_WORD_COUNT:
        notes.append(
            f"The median row has {format_count(stats.median_words, 'word')}, "
            f"so one changed word can break a match. Try --shingle chars:3{advice_suffix}."
        )
    return notes


def serialize_plan(plan: Plan) -> dict[str, Any]:
    """Return the --json object for `plan`: its fields except `cost`, and its recall."""
    return {name: value for name, value in asdict(plan).items() if name != "cost"} | {"recall": plan.recall}


def collect_input_notes(tables: list[InputTable]) -> list[str]:
    """Return the distinct notes of `tables` and of their readers."""
    notes = condense_notes(list_readers(tables), None if tables[0].input_options.json else MAX_NOTE_COUNT)
    notes += [note for table in tables for note in table.notes]
    return list(map(escape_line, dict.fromkeys(notes)))


def list_readers(tables: list[InputTable]) -> list[Reader]:
    """Return the reader of every file of `tables`."""
    return [reader for table in tables for reader in table.table.readers]


def escape_line(text: str) -> str:
    """Escape the control characters of `text`, including line feeds, with which a name could forge a line."""
    return escape_control_characters(text).replace("\n", r"\n")


def summarize_bad_rows(tables: list[InputTable]) -> tuple[dict[str, int], list[str]]:
    """Return the --json key and the note about bad rows, if --bad-rows was given."""
    output_name = tables[0].input_options.bad_rows
    if output_name is None:
        return {}, []
    row_count = sum(len(reader.bad_rows) for reader in list_readers(tables))
    note = f"Skipped {format_count(row_count, 'bad row')}, listed in {redact_uri(output_name)}."
    notes = [escape_line(note)] if row_count else []
    return {"bad_rows": row_count}, notes
