"""A brute-force reference implementation of the documented behaviour. It shares no code with nearkin."""

import functools
import itertools
import math
from collections import Counter
from fractions import Fraction

import regex
import unicodedata2

UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}〆ー\u3099\u309a]&&[\p{L}\p{M}\p{N}]]"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{UNSPACED}]"
SYMBOL = r"[$+<=>|#%*/^&[[\p{Sm}\p{Sc}\p{So}]--\p{ASCII}]]"
WORDS = {
    "standard": regex.compile(rf"(?V1){LETTER}+|{UNSPACED}|(?:{SYMBOL}|-(?=[0-9]))+"),
    "loose": regex.compile(rf"(?V1){LETTER}+|{UNSPACED}"),
    "none": regex.compile(rf"(?V1){LETTER}+|{UNSPACED}|[{SYMBOL}[\p{{P}}--_]`~]+"),
}


def normalize_text(text, normalize):
    """Apply the documented Unicode normalisation for the mode `normalize`."""
    if text.isascii():
        return text if normalize == "none" else text.lower()
    pieces = regex.split(r"([\p{dt=Super}\p{dt=Sub}])", text)
    text = "".join(piece if index % 2 else unicodedata2.normalize("NFKC", piece) for index, piece in enumerate(pieces))
    if normalize != "none":
        text = text.replace("İ", "i").casefold()
    text = regex.sub(r"\p{Nd}", lambda digit: str(unicodedata2.decimal(digit[0])), text)
    text = text.translate(str.maketrans("\u200b\u200cأإآىیةک", "  اااييهك"))
    text = regex.sub(r"(?V1)[\p{Cf}\p{Variation_Selector}ـ[\p{Mn}&&\p{scx=Arabic}]]", "", text)
    return "".join(map(strip_accents, text)) if normalize == "loose" else text


@functools.cache
def strip_accents(character):
    parts = unicodedata2.normalize("NFD", character).translate(str.maketrans("øłđħŧı", "oldhti"))
    return unicodedata2.normalize(
        "NFC", regex.sub("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]", "", parts)
    )


def make_shingles(text, shingle="words:5", normalize="standard"):
    """Return the distinct shingles of `text`, in order of first appearance."""
    return list(count_shingles(text, shingle, normalize))


def count_shingles(text, shingle="words:5", normalize="standard"):
    """Return a Counter of the shingles of `text`."""
    unit, length = shingle.split(":")
    text = normalize_text(text or "", normalize)
    words = WORDS[normalize].findall(text)
    if not words:
        visible = regex.search(r"(?s)[^\p{Z}\p{Cc}](.*[^\p{Z}\p{Cc}])?", text)
        return Counter([visible[0]] if visible else [])
    units = words if unit == "words" else " ".join(words)
    length = min(int(length), len(units))
    return Counter(zip(*(units[start:] for start in range(length)), strict=False))


def list_candidate_pairs(left_rows, right_rows, within):
    """Return the (left, right) index pairs with equal `within` labels. `right_rows=None` means a self-join."""
    if right_rows is None:
        pairs = itertools.combinations(range(len(left_rows)), 2)
        within = within and (within, within)
    else:
        pairs = itertools.product(range(len(left_rows)), range(len(right_rows)))
    return [(left, right) for left, right in pairs if not within or within[0][left] == within[1][right]]


def find_pairs(sets, other=None, *, threshold=0.8, within=None):
    """Return the sorted (left, right, score) tuples whose exact Jaccard similarity is at least `threshold`."""
    left_sets = list(map(set, sets))
    right_sets = left_sets if other is None else list(map(set, other))
    min_score = Fraction(str(threshold))
    pairs = []
    for left, right in list_candidate_pairs(sets, other, within):
        if intersection := left_sets[left] & right_sets[right]:
            score = Fraction(len(intersection), len(left_sets[left] | right_sets[right]))
            if score >= min_score:
                pairs.append((left, right, float(score)))
    return pairs


def compute_tf_idf(token_counts, fit=None):
    """Return `{token: weight}` for each row, with the smoothed IDF of the rows in `fit` (default: `token_counts`)."""
    fit = token_counts if fit is None else fit
    document_frequencies = Counter(token for row in fit for token in row)

    def compute_idf(token):
        return math.log((1 + len(fit)) / (1 + document_frequencies[token])) + 1

    return [{token: count * compute_idf(token) for token, count in row.items()} for row in token_counts]


def score_weighted_sets(measure, left, right):
    """Score two `{token: weight}` mappings.

    For containment, `measure` names the set whose size is the denominator: "left", "right" or "smaller".
    """
    shared_tokens = left.keys() & right.keys()
    if not shared_tokens:
        return 0
    if measure == "cosine":
        dot_product = sum(left[token] * right[token] for token in shared_tokens)
        return dot_product / math.hypot(*left.values()) / math.hypot(*right.values())
    if measure == "weighted-jaccard":
        overlap = sum(min(left[token], right[token]) for token in shared_tokens)
        return overlap / (sum(left.values()) + sum(right.values()) - overlap)
    denominators = {
        "jaccard": len(left | right),
        "left": len(left),
        "right": len(right),
        "smaller": min(len(left), len(right)),
    }
    return len(shared_tokens) / denominators[measure]


def find_weighted_pairs(measure, rows, other=None, *, threshold, within=None):
    """Return the sorted (left, right, score) tuples for which `score_weighted_sets` is at least `threshold`."""
    right_rows = rows if other is None else other
    pairs = []
    for left, right in list_candidate_pairs(rows, other, within):
        score = score_weighted_sets(measure, rows[left], right_rows[right])
        if score >= threshold:
            pairs.append((left, right, score))
    return pairs


def find_removals(matches, order):
    """Return sorted (removed, kept_by, score) tuples. In `order`, remove each row that matches a kept row."""
    scores = {frozenset((left, right)): score for left, right, score in matches}
    kept = []
    removed = []
    for row in order:
        keeper = next((earlier for earlier in kept if frozenset((row, earlier)) in scores), None)
        if keeper is None:
            kept.append(row)
        else:
            removed.append((row, keeper, scores[frozenset((row, keeper))]))
    return sorted(removed)


def select_first_matches(matches):
    """Return the first (left, right, score) tuple for each left row of the sorted `matches`."""
    first_matches = {}
    for left, right, score in matches:
        first_matches.setdefault(left, (left, right, score))
    return list(first_matches.values())


def label_components(matches, row_count):
    """Label each row with the lowest row index in its connected component."""
    labels = list(range(row_count))
    for left, right, _ in matches:
        low, high = sorted((labels[left], labels[right]))
        labels = [low if label == high else label for label in labels]
    return labels
