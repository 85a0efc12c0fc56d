"""Bit flags that classify a character for normalization and word splitting."""

from numba import types

WORD = 1
SYMBOL = 2
LEAD_BYTE = 4  # set on the first UTF-8 byte only, where it forces a word boundary
STANDALONE_WORD = WORD | SYMBOL | LEAD_BYTE  # a character that is a word by itself
MINUS = 8  # counts as a symbol if a digit follows
DIGIT = 16
VISIBLE = 32  # separates words, but is not white space
REPLACED = 64  # normalization maps it to other characters, or deletes it
COMBINES = 128  # NFKC may compose it with, or move it before, the preceding character

ASCII_SYMBOL_RANGES = ("#&", "*+", "/", "<>", "^", "|")  # the first and the last character of each range

# The four ASCII rules that differ between normal forms: the offset from an uppercase letter to its normalized form, and
# the flags of a symbol, of the minus sign and of other punctuation.
ASCII_RULES_TYPE = types.UniTuple(types.uint8, 4)
