"""Lossless decoding of JSON values, and inference of the Arrow type that holds them exactly."""

import itertools
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa

ALWAYS_EXACT_LENGTH = 15  # float64 preserves any literal of up to this many characters that has no exponent
_MAX_EXACT_FLOAT_INTEGER = 1 << 53
_INT64_RANGE = range(-(1 << 63), 1 << 63)
_UINT64_RANGE = range(1 << 64)
_JSON_TYPE_NAMES = {str: "strings", int: "numbers", float: "numbers", bool: "booleans", list: "arrays", dict: "objects"}
_SCALAR_TYPES = {str: pa.string(), bool: pa.bool_()}


class UnrepresentableError(ValueError):
    """No Arrow type holds the values exactly. The message gives the reason."""


@dataclass(frozen=True)
class InexactNumber:
    """A number that float64 would change, such as 1e400 or 0.12345678901234567890123.

    Attributes:
        literal: The number as written in the file.
    """

    literal: str


@dataclass(frozen=True)
class RepeatedKey:
    """A marker that replaces the value of a key which has several different values in one object.

    Attributes:
        key: The repeated key.
    """

    key: str

    @property
    def problem(self) -> str:
        """The description of the conflict, for an error message."""
        return f"the key {self.key!r} occurs twice in one object, with different values"


def parse_float(literal: str) -> float | InexactNumber:
    """Return `literal` as a float if that, printed with as many digits, is the same number, else as InexactNumber."""
    value = float(literal)
    if (len(literal) <= ALWAYS_EXACT_LENGTH and "e" not in literal and "E" not in literal) or repr(value) == literal:
        return value
    try:
        number = Decimal(literal)
    except InvalidOperation:  # the exponent exceeds Decimal's range
        return InexactNumber(literal)
    printed_forms = (repr(value), f"{value:.{len(number.as_tuple().digits) - 1}e}")
    return value if math.isfinite(value) and number in map(Decimal, printed_forms) else InexactNumber(literal)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the object with the members `pairs`. A key with conflicting values maps to a RepeatedKey."""
    members = dict(pairs)
    if len(members) < len(pairs):
        members |= {key: RepeatedKey(key) for key, value in pairs if repr(value) != repr(members[key])}
    return members


EXACT_DECODER = json.JSONDecoder(parse_float=parse_float, object_pairs_hook=_build_object)
PLAIN_DECODER = json.JSONDecoder()
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def encode_value(value: Any) -> str:
    """Return the JSON text of a value from EXACT_DECODER."""
    if isinstance(value, InexactNumber):
        return value.literal
    if isinstance(value, RepeatedKey):
        raise UnrepresentableError(value.problem)
    try:
        return _ENCODER.encode(value)
    except TypeError:  # `value` contains an InexactNumber or a RepeatedKey
        if isinstance(value, list):
            return "[" + ", ".join(map(encode_value, value)) + "]"
        return "{" + ", ".join(f"{encode_value(key)}: {encode_value(item)}" for key, item in value.items()) + "}"


def check_unicode(texts: Iterable[str]) -> None:
    """Raise UnrepresentableError if one of `texts` has a lone surrogate, which UTF-8 cannot encode."""
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise UnrepresentableError("a string has half of a surrogate pair") from None


class TypeInference:
    """Infers the Arrow type of one JSON field incrementally, from batches of its values."""

    def __init__(self) -> None:
        self._python_types: set[type] = set()
        self._min_integer = 0
        self._max_integer = 0
        self._item_inference: TypeInference | None = None
        self._member_inferences: dict[str, TypeInference] = {}

    def add_values(self, values: list[Any]) -> None:
        """Update the type with `values`. Raise UnrepresentableError if no type holds them and the earlier values."""
        batch_types = set(map(type, values))
        if type(None) in batch_types:
            batch_types.remove(type(None))
            values = [value for value in values if value is not None]
        self._python_types |= batch_types
        self._check_types(values)
        if int in batch_types:
            integers = values if batch_types == {int} else [value for value in values if type(value) is int]
            self._min_integer = min(self._min_integer, min(integers))
            self._max_integer = max(self._max_integer, max(integers))
        if int in self._python_types:
            self._choose_number_type()  # raises if no type covers the range
        elif str in batch_types:
            check_unicode(values)
        elif list in batch_types:
            self._item_inference = self._item_inference or TypeInference()
            self._item_inference.add_values(list(itertools.chain.from_iterable(values)))
        elif dict in batch_types:
            keys = dict.fromkeys(itertools.chain.from_iterable(values))
            check_unicode(keys)
            for key in keys:
                self._member_inferences.setdefault(key, TypeInference()).add_values(
                    [value.get(key) for value in values]
                )

    def get_type(self) -> pa.DataType:
        """Return the Arrow type that holds all values added so far exactly."""
        if not self._python_types:
            return pa.null()
        if self._item_inference is not None:
            return pa.list_(self._item_inference.get_type())
        if dict in self._python_types:
            return pa.struct({key: member.get_type() for key, member in self._member_inferences.items()})
        if self._python_types <= {int, float}:
            return self._choose_number_type()
        return _SCALAR_TYPES[next(iter(self._python_types))]

    def build_extreme_value(self, select_extreme: Callable[[int, int], int]) -> Any:
        """Return a value of this type whose integers are the extremes seen, and whose other scalars are null.

        Args:
            select_extreme: `min` or `max`.
        """
        if self._item_inference is not None:
            return [self._item_inference.build_extreme_value(select_extreme)]
        if dict in self._python_types:
            return {key: member.build_extreme_value(select_extreme) for key, member in self._member_inferences.items()}
        return select_extreme(self._min_integer, self._max_integer) if int in self._python_types else None

    def _check_types(self, values: list[Any]) -> None:
        """Raise UnrepresentableError if `values` has a marker object, or if the field mixes JSON types."""
        if not self._python_types <= _JSON_TYPE_NAMES.keys():
            value = next(value for value in values if type(value) not in _JSON_TYPE_NAMES)
            if isinstance(value, RepeatedKey):
                raise UnrepresentableError(value.problem)
            raise UnrepresentableError(f"float64 would change the number {value.literal:.60}")
        type_names = {_JSON_TYPE_NAMES[python_type] for python_type in self._python_types}
        if len(type_names) > 1:
            raise UnrepresentableError(f"they mix {' and '.join(sorted(type_names))}")

    def _choose_number_type(self) -> pa.DataType:
        """Return the 64-bit type that holds all numbers seen exactly, or raise UnrepresentableError."""
        extreme_integer = max(self._min_integer, self._max_integer, key=abs)
        if float in self._python_types:
            if abs(extreme_integer) > _MAX_EXACT_FLOAT_INTEGER:
                raise UnrepresentableError(
                    f"they mix fractions with {extreme_integer!s:.60}, which is too large for float64"
                )
            return pa.float64()
        for integer_range, integer_type in ((_INT64_RANGE, pa.int64()), (_UINT64_RANGE, pa.uint64())):
            if self._min_integer in integer_range and self._max_integer in integer_range:
                return integer_type
        raise UnrepresentableError(f"no 64-bit integer covers {self._min_integer!s:.60} to {self._max_integer!s:.60}")
