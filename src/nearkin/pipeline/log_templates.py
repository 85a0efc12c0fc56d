"""Log template extraction: masked lines become sets of words to cluster, and each cluster becomes a template."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nearkin.kernels.common.hashing import mix_words
from nearkin.records.arrow import get_list_lengths, to_arrow, to_numpy
from nearkin.records.logs import PLACEHOLDER, STATUS_WORDS, WORD_SEPARATOR_PATTERN
from nearkin.records.ragged_array import compute_offsets, sort_unique, split_by_count
from nearkin.runtime.engine import Engine
from nearkin.types import Array

# A word position is a variable if lines that are otherwise equal have at least MIN_VARIABLE_VALUES different words at
# it, and have at least MIN_LINE_WORDS words.
MIN_VARIABLE_VALUES = 3
MIN_LINE_WORDS = 3
LINES_PER_TASK = 1 << 13
STATUS_PATTERN = rf"(?i)^({'|'.join(STATUS_WORDS.split())}|[a-z]{{3,}}(ed|ing))[.!?]*$"
LETTER_PATTERN = r"[^ -@\[-`{-~]"  # any character but the ASCII space, digits and punctuation

# Two indices are packed into one int64, so that pairs can be sorted and counted.
LOW_BITS = 32
LOW_MASK = (1 << LOW_BITS) - 1

_SEPARATORS = re.compile(f"({WORD_SEPARATOR_PATTERN})".encode())
_REPEATED_PLACEHOLDERS = re.compile(rb"<\*>(?: <\*>)+(?!=)")


@dataclass(frozen=True)
class LogWords:
    """The words of masked log lines, dictionary-encoded and in order, without placeholders and bare punctuation.

    Attributes:
        vocabulary: The distinct words.
        word_ids: For each occurrence of a word, its index in `vocabulary`.
        line_indices: For each occurrence, the index of its line.
        line_count: The number of lines.
    """

    vocabulary: pa.Array
    word_ids: Array
    line_indices: Array
    line_count: int

    @classmethod
    def from_lines(cls, masked_lines: pa.Array, engine: Engine) -> LogWords:
        """Split `masked_lines` into words, on the threads of `engine`."""
        import pyarrow.compute as pc

        line_count = len(masked_lines)
        chunks = [masked_lines[line_slice] for line_slice in split_by_count(line_count, LINES_PER_TASK)]
        word_lists = pa.concat_arrays(
            engine.map(lambda chunk: pc.split_pattern_regex(chunk, WORD_SEPARATOR_PATTERN), chunks or [masked_lines])
        )
        encoded = word_lists.flatten().dictionary_encode()
        line_indices = np.repeat(np.arange(line_count), get_list_lengths(word_lists))
        word_ids = to_numpy(encoded.indices).astype(np.int64)
        has_letter = _match_pattern(encoded.dictionary, LETTER_PATTERN)[word_ids]
        return cls(encoded.dictionary, word_ids[has_letter], line_indices[has_letter], line_count)

    def create_sets(self) -> tuple[pa.Array, Array]:
        """Create the input of clustering.

        Returns:
            Each line's word ids, without its variables; and each line's label, a hash of its set of status words.
        """
        is_status = _match_pattern(self.vocabulary, STATUS_PATTERN)[self.word_ids]
        is_constant = is_status | ~self._compute_variable_mask()
        status_lines, status_words = self._find_distinct_occurrences(is_status)
        labels = np.zeros(self.line_count, np.uint64)
        np.add.at(labels, status_lines, _hash_integers(status_words))
        offsets = compute_offsets(np.bincount(self.line_indices[is_constant], minlength=self.line_count))
        return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(self.word_ids[is_constant])), labels

    def find_variable_words(self, clusters: Array, leaders: Array) -> dict[int, set[bytes]]:
        """Find the words of each cluster's leader that some other line of the cluster lacks.

        Args:
            clusters: Each line's cluster.
            leaders: Each cluster's leader line.

        Returns:
            The words by cluster, for the clusters that have any.
        """
        cluster_sizes = np.bincount(clusters)
        is_in_shared_cluster = (cluster_sizes > 1)[clusters][self.line_indices]
        lines, word_ids = self._find_distinct_occurrences(is_in_shared_cluster)
        word_clusters = clusters[lines]
        _, groups, line_counts = np.unique(
            _pack_pairs(word_clusters, word_ids), return_inverse=True, return_counts=True
        )
        is_variable = (leaders[word_clusters] == lines) & (line_counts[groups] < cluster_sizes[word_clusters])
        words = self.vocabulary.take(to_arrow(word_ids[is_variable])).to_pylist()
        variable_words: dict[int, set[bytes]] = {}
        for cluster, word in zip(word_clusters[is_variable].tolist(), words, strict=True):
            variable_words.setdefault(cluster, set()).add(word)
        return variable_words

    def _find_distinct_occurrences(self, mask: Array) -> tuple[Array, Array]:
        """Return the line indices and word ids of the occurrences in `mask`, with each word once for each line."""
        pairs = sort_unique(_pack_pairs(self.line_indices[mask], self.word_ids[mask]))
        return pairs >> LOW_BITS, pairs & LOW_MASK

    def _compute_variable_mask(self) -> Array:
        """Return, for each occurrence of a word, whether its position in its line is a variable."""
        line_sizes = np.bincount(self.line_indices, minlength=self.line_count)
        positions = np.arange(len(self.word_ids)) - compute_offsets(line_sizes)[self.line_indices]
        word_hashes = _hash_integers(_pack_pairs(positions, self.word_ids))
        line_hashes = np.zeros(self.line_count, np.uint64)
        np.add.at(line_hashes, self.line_indices, word_hashes)
        # A word's context is its line's hash, with a wildcard for that position in place of the word. Wildcards are
        # hashed from negative numbers, so they differ from every word.
        context_hashes = line_hashes[self.line_indices] - word_hashes + _hash_integers(-2 - positions)
        _, contexts = np.unique(context_hashes, return_inverse=True)
        value_counts = np.bincount(sort_unique(_pack_pairs(contexts, self.word_ids)) >> LOW_BITS)
        has_many_values = value_counts[contexts] >= MIN_VARIABLE_VALUES
        return np.asarray(has_many_values & (line_sizes[self.line_indices] >= MIN_LINE_WORDS))


def format_template(masked_line: bytes, variable_words: set[bytes] | None) -> str:
    """Return `masked_line` as text, with one placeholder for each run of `variable_words`."""
    if variable_words:
        pieces = (PLACEHOLDER if piece in variable_words else piece for piece in _SEPARATORS.split(masked_line))
        masked_line = _REPEATED_PLACEHOLDERS.sub(PLACEHOLDER, b"".join(pieces))
    return masked_line.decode(errors="replace")


def _pack_pairs(high: Array, low: Array) -> Array:
    """Pack each element of `high` above the corresponding element of `low`."""
    pairs: Array = high << LOW_BITS | low
    return pairs


def _match_pattern(words: pa.Array, pattern: str) -> Array:
    """Return, for each of `words`, whether it contains a match of the regular expression `pattern`."""
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(words, pattern).cast(pa.uint8())) > 0


def _hash_integers(integers: Array) -> Array:
    """Return a 64-bit hash of each of `integers`, which are int64."""
    words = (integers + 1).view(np.uint64)
    words.flags.writeable = False  # a writable array would compile the kernel again
    hashes = np.empty(len(integers), np.uint64)
    mix_words(words, np.uint64(0), hashes)
    return hashes
