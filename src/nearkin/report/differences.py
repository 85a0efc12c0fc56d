"""A word-level diff of two texts as HTML, with the middle of each long block elided."""

import difflib
import itertools
import re
from string.templatelib import Template
from typing import NamedTuple

# Scripts that are written without spaces. Each of their characters is a word.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Combining marks, which `\w` does not match and which must stay with their base letters.
COMBINING_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0dff"
MAX_WORD_CHARACTERS = 80
# A word or any other visible character, with the whitespace before it.
WORD_PATTERN = re.compile(rf"\s*(?:(?:[^\W{UNSPACED_SCRIPTS}]|[{COMBINING_MARKS}]){{1,{MAX_WORD_CHARACTERS}}}|\S)")

MAX_COMPARED_WORD_PAIRS = 4_000_000
MIN_COMPARED_WORDS = 2000  # of each text
CONTEXT_WORDS = 14  # shown at each end of an elided block
MAX_UNELIDED_WORDS = 3 * CONTEXT_WORDS
MAX_SHOWN_CHARACTERS = 1200  # The block that exceeds this is the last one shown.


class _DiffBlock(NamedTuple):
    """A range of words in each text, and whether the two ranges are equal."""

    is_equal: bool
    left_slice: slice
    right_slice: slice


class _Excerpt(NamedTuple):
    """The text of a block: `head`, then `elided_count` characters that are not shown, then `tail`."""

    head: str
    elided_count: int
    tail: str

    @property
    def shown_length(self) -> int:
        """The number of characters that are shown."""
        return len(self.head) + len(self.tail)


def highlight_differences(left: str, right: str) -> tuple[list[Template], list[Template]]:
    """Return the HTML of `left` and of `right`, with the words that differ in `mark` elements. Case is ignored."""
    left_words = WORD_PATTERN.findall(left)
    right_words = WORD_PATTERN.findall(right)
    left_html: list[Template] = []
    right_html: list[Template] = []
    shown_length = 0
    for block in _diff_words(_normalize_words(left_words), _normalize_words(right_words)):
        if shown_length > MAX_SHOWN_CHARACTERS:
            left_html.append(_render_elision("and more"))
            right_html.append(_render_elision("and more"))
            break
        left_excerpt = _create_excerpt(left_words[block.left_slice])
        right_excerpt = _create_excerpt(right_words[block.right_slice])
        shown_length += max(left_excerpt.shown_length, right_excerpt.shown_length)
        left_html.append(_render_excerpt(left_excerpt, is_equal=block.is_equal))
        right_html.append(_render_excerpt(right_excerpt, is_equal=block.is_equal))
    return left_html, right_html


def _normalize_words(words: list[str]) -> list[str]:
    """Strip and case-fold `words` for comparison."""
    return [word.strip().casefold() for word in words]


def _diff_words(left: list[str], right: list[str]) -> list[_DiffBlock]:
    """Diff `left` and `right`. That takes quadratic time, so it covers a limited range after their common prefix."""
    are_equal = map(str.__eq__, left, right, strict=False)
    prefix_length = len(list(itertools.takewhile(bool, are_equal)))
    shorter_length = min(len(left), len(right)) - prefix_length
    max_words = max(MAX_COMPARED_WORD_PAIRS // max(shorter_length, 1), MIN_COMPARED_WORDS)
    compared_slice = slice(prefix_length, prefix_length + max_words)
    matcher = difflib.SequenceMatcher(None, left[compared_slice], right[compared_slice])
    blocks = [_DiffBlock(True, slice(prefix_length), slice(prefix_length))]
    for tag, left_start, left_stop, right_start, right_stop in matcher.get_opcodes():
        left_slice = slice(prefix_length + left_start, prefix_length + left_stop)
        right_slice = slice(prefix_length + right_start, prefix_length + right_stop)
        blocks.append(_DiffBlock(tag == "equal", left_slice, right_slice))
    return blocks


def _create_excerpt(words: list[str]) -> _Excerpt:
    """Join `words`, and elide all but CONTEXT_WORDS at each end if there are more than MAX_UNELIDED_WORDS."""
    if len(words) <= MAX_UNELIDED_WORDS:
        return _Excerpt(head="".join(words), elided_count=0, tail="")
    return _Excerpt(
        head="".join(words[:CONTEXT_WORDS]),
        elided_count=sum(map(len, words[CONTEXT_WORDS:-CONTEXT_WORDS])),
        tail="".join(words[-CONTEXT_WORDS:]),
    )


def _render_excerpt(excerpt: _Excerpt, *, is_equal: bool) -> Template:
    """Return the HTML of `excerpt`, highlighted unless `is_equal`. Leading whitespace stays outside the highlight."""
    leading_space = " " if excerpt.head[:1].isspace() else ""
    elision = _render_elision(f"{excerpt.elided_count:,} characters") if excerpt.elided_count else t""
    content = t"{excerpt.head.lstrip()}{elision}{excerpt.tail}"
    if is_equal or not excerpt.head:
        return t"{leading_space}{content}"
    return t"{leading_space}<mark>{content}</mark>"


def _render_elision(description: str) -> Template:
    """Return the placeholder for omitted text, which shows `description`."""
    return t' <bdi class="gap">… {description} …</bdi> '
