"""What python-calamine does not expose of a sheet: number formats, hidden rows and columns, and unsaved formulas."""

import functools
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.parsers import expat

CHUNK_BYTES = 1 << 20
OVERLAP_BYTES = 64  # longer than a match of either pattern
MAX_COLUMN_COUNT = 1 << 14
ALPHABET_SIZE = 26
HIDDEN_PATTERN = re.compile(rb"hidden=.[1t]")
UNSAVED_FORMULA_PATTERN = re.compile(rb"f>(?:(?<=</f>)|(?<=:f>))(?!<v>[^<])....", re.DOTALL)
_TRUE_VALUES = ("1", "true")

type NumberFormat = str | int  # a format code, or the id of a built-in one; 0 is General


@dataclass
class SheetMetadata:
    """The formatting of a sheet. Rows and columns are indexed from 0, at cell A1.

    Attributes:
        number_formats: Each number format other than General, by column index and then by row index.
        hidden_rows: The indices of the hidden rows.
        hidden_columns: The indices of the hidden columns.
        column_widths: The explicit widths in characters, by column index.
        unsaved_formulas: The row and column index of each formula that has no cached value.
    """

    number_formats: dict[int, dict[int, NumberFormat]] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    column_widths: dict[int, float] = field(default_factory=dict)
    unsaved_formulas: list[tuple[int, int]] = field(default_factory=list)


class SheetPart:
    """The XML of one sheet in `archive`. Parsing it takes as long as reading its values, so that is done on demand.

    Attributes:
        style_formats: Each number format other than General, by the value of a cell's `s` attribute.
    """

    def __init__(self, archive: zipfile.ZipFile, sheet_name: str) -> None:
        self._archive = archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        sheets = self._parse_member("xl/workbook.xml").iterfind("{*}sheets/{*}sheet")
        attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[sheet_name]
        relationship_id = {name.rpartition("}")[2]: value for name, value in attributes.items()}["id"]
        relationships = self._parse_member("xl/_rels/workbook.xml.rels")
        target = {element.get("Id"): element.attrib["Target"] for element in relationships}[relationship_id]
        path = target if target.startswith("xl/") else posixpath.join("xl", target)
        self._member = self._members[posixpath.normpath(path).lstrip("/").lower()]
        self.style_formats = self._read_style_formats()

    def may_contain(self, pattern: re.Pattern[bytes]) -> bool:
        """Return whether the raw XML matches `pattern`. This is much faster than `read_metadata`."""
        overlap = b""
        with self._archive.open(self._member) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                content = overlap + chunk
                if pattern.search(content):
                    return True
                overlap = content[-OVERLAP_BYTES:]
        return False

    def read_metadata(self) -> SheetMetadata:
        """Parse the sheet's XML and return its metadata."""
        parser = expat.ParserCreate()
        handler = _SheetHandler(parser, self.style_formats)
        with self._archive.open(self._member) as stream:
            parser.ParseFile(stream)
        return handler.metadata

    def _parse_member(self, path: str) -> ElementTree.Element:
        """Return the root element of the XML file at the lower-case `path` in the archive."""
        return ElementTree.fromstring(self._archive.read(self._members[path]))

    def _read_style_formats(self) -> dict[str, NumberFormat]:
        """Return each number format other than General, by the value of a cell's `s` attribute."""
        if "xl/styles.xml" not in self._members:
            return {}
        styles = self._parse_member("xl/styles.xml")
        codes = {code.get("numFmtId"): code.get("formatCode") for code in styles.iterfind("{*}numFmts/{*}numFmt")}
        format_ids = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf")]
        formats = {str(index): codes.get(format_id) or int(format_id) for index, format_id in enumerate(format_ids)}
        return {style: number_format for style, number_format in formats.items() if number_format}


class _SheetHandler:
    """Collects SheetMetadata from expat's events."""

    def __init__(self, parser: expat.XMLParserType, style_formats: dict[str, NumberFormat]) -> None:
        parser.StartElementHandler = self.handle_start_element
        self._parser = parser
        self.metadata = SheetMetadata()
        self._style_formats = style_formats
        self._row_index = -1
        self._column_index = -1
        self._cell_type: str | None = None
        self._awaits_value = False  # the current cell has a formula, and no value so far

    def handle_start_element(self, name: str, attributes: dict[str, str]) -> None:
        """Update the current cell position and `metadata` for the opening tag `name` with `attributes`."""
        if name == "v" and not self._awaits_value:  # half of all elements
            return
        tag = name.rpartition(":")[2] if ":" in name else name
        if tag == "c":
            reference = attributes.get("r")
            self._column_index = (
                _parse_column_index(reference.rstrip("0123456789")) if reference else self._column_index + 1
            )
            self._cell_type = attributes.get("t")
            self._awaits_value = False
            if number_format := self._style_formats.get(attributes.get("s", "0")):
                self.metadata.number_formats.setdefault(self._column_index, {})[self._row_index] = number_format
        elif tag in ("v", "is") and self._awaits_value:
            self._parser.CharacterDataHandler = self.handle_text
            if self._cell_type in ("str", "inlineStr"):  # whose value may be the empty string
                self.handle_text("")
        elif name == "f" or (tag == "f" and name != "xm:f"):  # xm:f is the formula of a validation rule
            self._awaits_value = True
            self._parser.CharacterDataHandler = None
            self.metadata.unsaved_formulas.append((self._row_index, self._column_index))
        elif tag == "row" and "xdr" not in name:
            self._row_index = int(attributes["r"]) - 1 if "r" in attributes else self._row_index + 1
            self._column_index = -1
            if attributes.get("hidden") in _TRUE_VALUES:
                self.metadata.hidden_rows.add(self._row_index)
        elif tag == "col" and "min" in attributes:
            columns = range(int(attributes["min"]) - 1, min(int(attributes["max"]), MAX_COLUMN_COUNT))
            if attributes.get("hidden") in _TRUE_VALUES:
                self.metadata.hidden_columns.update(columns)
            if "width" in attributes:
                self.metadata.column_widths.update(dict.fromkeys(columns, float(attributes["width"])))

    def handle_text(self, _text: str) -> None:
        """Record that the current cell has a value, so that its formula, if any, is not unsaved."""
        self._parser.CharacterDataHandler = None
        if self._awaits_value:
            self.metadata.unsaved_formulas.pop()
            self._awaits_value = False


@functools.cache
def _parse_column_index(letters: str) -> int:
    """Return the zero-based index of the column named `letters`, such as 26 for "AA"."""
    number = 0
    for letter in letters.upper():
        number = number * ALPHABET_SIZE + ord(letter) - ord("A") + 1
    return number - 1
