"""Type aliases that every layer shares. Importing this module loads no third-party library."""

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray

type Array = NDArray[Any]
type Scalar = Any  # a machine number, whose width Numba infers
type Scores = Any  # one score, or an array of scores

# The form of an input's rows, inferred from the first that is not null.
#   "texts", "sets", "weights": can only be compared as tokens.
#   "floats": vectors, unless the measure says otherwise.
#   "numbers" (integers or flags), "numerals" (texts such as "[1, 2]"), "sparse": tokens, vectors or codes.
#   "nothing": no rows, or only nulls.
type Form = Literal["texts", "sets", "weights", "floats", "numbers", "numerals", "sparse", "nothing"]
