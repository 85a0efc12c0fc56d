"""Values of CSV and TSV files are read and written unchanged."""

import csv
import io
import random
from pathlib import Path

import pytest

from nearkin.io.formats.delimited import reader
from nearkin.io.formats.delimited.blocks import scan_quotes
from nearkin.io.source import open_table
from nearkin.options import ReadOptions
from nearkin.runtime.local_engine import LocalEngine

FILES_PER_SEED = 50
FRAGMENTS = ["a", "é", "😀", " ", ",", ";", "\t", '"', "\r\n", "\n", "\r", "\ufeff"]


def make_random_row(generator):
    return ["".join(generator.choices(FRAGMENTS, k=generator.randint(0, 5))) for _ in range(3)]


def read_rows(path, **options):
    with open_table(str(path), ReadOptions(**options), []) as table:
        batches = table.readers[0].read_columns(None, LocalEngine(1))
        return [list(row.values()) for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("seed", range(4))
def test_rows_equal_those_of_the_csv_module(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    for _ in range(FILES_PER_SEED):
        monkeypatch.setattr(reader, "BLOCK_BYTES", generator.randint(1, 40))
        separator = generator.choice(",;\t")
        line_end = generator.choice(["\n", "\r\n"])
        rows = [make_random_row(generator) for _ in range(8)]
        content = io.StringIO(newline="")
        quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(content, delimiter=separator, lineterminator=line_end, quoting=quoting)
        writer.writerows([["text", "b", "c"], *rows])
        content.write(generator.choice(["", f'5" nail{separator}b{separator}c']))  # Forces the fallback parser.
        path = tmp_path / "in.csv"
        path.write_bytes(content.getvalue().encode())
        expected = list(csv.reader(io.StringIO(content.getvalue(), newline=""), delimiter=separator))[1:]
        assert read_rows(path) == [row for row in expected if any(row)]


def test_quoted_crlf_is_preserved_at_every_block_boundary(tmp_path, monkeypatch):
    path = tmp_path / "in.csv"
    path.write_bytes('text,n\n\ufeffa,1\n"bbbb\r\nc",2\n\ufeffd,3\n'.encode())
    for block_bytes in range(1, 30):
        monkeypatch.setattr(reader, "BLOCK_BYTES", block_bytes)
        assert read_rows(path) == [["\ufeffa", "1"], ["bbbb\r\nc", "2"], ["\ufeffd", "3"]]


def test_a_long_value_leaves_the_limit_of_the_csv_module_unchanged(tmp_path):
    limit = csv.field_size_limit()
    value = "x" * 200_000
    path = tmp_path / "in.csv"
    path.write_text(f'text\n5" nail\n"{value}"\n')
    assert read_rows(path) == [['5" nail'], [value]]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "expected_values"),
    [
        ('id\ttext\n1\t"Hello"\n2\tb\n', ['"Hello"', "b"]),
        ('id\ttext\n1\t"Hello"\n2\t5" nail\n', ['"Hello"', '5" nail']),
        ('id\ttext\n"a\tb"\n', ['b"']),
        ('id\ttext\n1\t"""Hello"""\n2\tb\n', ['"Hello"', "b"]),
        ('id\ttext\n1\t"a\tb"\n2\tc\n', ["a\tb", "c"]),
        ('"id"\t"text"\n1\t"Hello"\n2\t"b"\n', ["Hello", "b"]),
        ('id\ttext\n1\t"a, b"\n2\t"5"" nail"\n3\tc\n', ["a, b", '5" nail', "c"]),
        ('id\ttext\n1\t"Hello"\n2\t"5"" nail"\n3\tc', ["Hello", '5" nail', "c"]),
        ('text\n""\na\n', ["", "a"]),
    ],
)
def test_tsv_quoting_is_inferred_from_the_content(nearkin, content, expected_values):
    Path("in.tsv").write_text(content)
    assert [row[-1] for row in read_rows("in.tsv")] == expected_values
    nearkin("dedup in.tsv -o out/")
    assert Path("out/in.tsv").read_text() == content


def test_kept_rows_of_a_tsv_file_retain_their_quotes(nearkin):
    Path("in.tsv").write_text('"id"\t"text"\n1\t"a"\n\n2\ta\n3\tNA\n"4"\t"b"\n')
    assert nearkin("dedup in.tsv -o -").out == '"id"\t"text"\n1\t"a"\n3\tNA\n"4"\t"b"\n'


@pytest.mark.parametrize(("suffix", "expected"), [(b"", False), (b'"d"\n', True)])
def test_redundant_quotes_are_detected_across_chunks(suffix, expected):
    content = b'"""a""b"\t"c\td\ne"\nplain\t""""\n' + suffix
    for block_bytes in range(1, len(content)):
        chunks = [content[start : start + block_bytes] for start in range(0, len(content), block_bytes)]
        assert scan_quotes(chunks, "\t").has_redundant_quotes == expected


@pytest.mark.parametrize("last_row", ["d,x\n", 'd,"5"" nail"\n', 'd,5" nail\n'])
def test_a_quoted_empty_string_stays_distinct_from_an_empty_field(nearkin, last_row):
    rows = 'text,note\na,""\nb,\n'
    Path("in.csv").write_text(rows + last_row)
    nearkin("dedup in.csv -o out.csv")
    assert Path("out.csv").read_text().startswith(rows)
