"""How each field of tiebreak.proto stands for a plain Python value.

A repeated Value, or a repeated message of `name` and `value`, is a dict. A message of one field is
that field. Any other message is the class of its name in `results`, or else a dict. A shape can
`check` what a user gave, `encode` a plain value for a message's constructor, and `decode` a field.
"""

import difflib
import math
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import zip_longest
from numbers import Real
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tiebreak import results
from tiebreak.errors import InvalidArgument, LimitExceeded

# Above every limit of the server's on rows or designs. It spares building a list only to refuse it.
MOST_ITEMS = 200_000


def _check_length(length: int) -> None:
    if length > MOST_ITEMS:
        raise LimitExceeded(
            f"The request: past the limit on items in a list, which is {MOST_ITEMS:,}."
        )


class Mistake(Exception):
    """A value of the wrong kind. Each enclosing shape adds its part of the place."""

    def __init__(self, cause: str, place: str = "") -> None:
        self.cause, self.place = cause, place

    def within(self, part: str) -> "Mistake":
        return Mistake(self.cause, part + self.place)


def _wrong(wanted: str, value: object) -> Mistake:
    return Mistake(f"must be {wanted}, not {reprlib.repr(value)}.")


def _native(value: Any) -> Any:
    """Return a NumPy scalar, a Fraction or a Decimal as Python's own bool, int, float or str."""
    if type(value) in (str, float, int, bool):
        return value
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return float(value) if isinstance(value, Real | Decimal) else value


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


class Shape:
    """A scalar, which the wire holds as it is. `absent` stands for a field that was left out."""

    absent: Any = None

    def check(self, value: Any) -> Any:
        raise NotImplementedError

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, value: Any) -> Any:
        return value


class Text(Shape):
    absent = ""

    def check(self, value: Any) -> str:
        if not isinstance(value, str):
            raise _wrong("text", value)
        try:
            return value.encode().decode()
        except UnicodeEncodeError:
            raise _wrong("valid Unicode", value) from None


class Reason(Text):
    def decode(self, value: str) -> str | None:
        return value or None


class Flag(Shape):
    absent = False

    def check(self, value: Any) -> bool:
        if not isinstance(value := _native(value), bool):
            raise _wrong("true or false", value)
        return value


class Number(Shape):
    absent = 0.0

    def check(self, value: Any) -> float:
        if type(value := _native(value)) is float or (type(value) is int and abs(value) < 1e300):
            return float(value)
        raise _wrong("a number", value)


class Whole(Shape):
    absent = 0

    def __init__(self, bits: int) -> None:
        self.end = 2 ** (bits - 1)

    def check(self, value: Any) -> int:
        if type(value := _native(value)) not in (int, float) or value % 1 != 0:
            raise _wrong("a whole number", value)
        if not -self.end <= value < self.end:
            raise Mistake(f"must be smaller than {self.end:,}.")
        return int(value)


_TEXT = Text()


class Level(Shape):
    """A number, a label or the list of a whole run, held in a Value message."""

    def check(self, value: Any) -> results.Value:
        if type(value := _native(value)) is float:
            return value
        if isinstance(value, int):
            if abs(value) >= 1e300:
                raise Mistake("must be a finite number; this one is too large.")
            return int(value)
        if isinstance(value, str) and value:
            return _TEXT.check(value)
        if is_list(value) and len(value):
            _check_length(len(value))
            return [self._check_point(item) for item in value]
        remedy = " Leave out a response that was not measured." if value is None else ""
        raise Mistake(_wrong("a number or a label", value).cause + remedy)

    def _check_point(self, item: Any) -> Any:
        """A point that was not measured is None, or NaN as in an array."""
        if is_list(item):
            raise _wrong("a list of numbers, with no list inside it", item)
        checked = None if item is None else self.check(item)
        return None if checked != checked else checked

    def encode(self, value: results.Value, name: str = "") -> dict[str, Any]:
        if isinstance(value, str):
            return {"name": name, "text": value}
        if isinstance(value, list):
            texts = [item if isinstance(item, str) else "" for item in value]
            return {
                "name": name,
                "numbers": [item if isinstance(item, int | float) else math.nan for item in value],
                "texts": texts if any(texts) else (),
                "whole": all(isinstance(item, int) for item in value),
            }
        return {"name": name, "number": (value,), "whole": isinstance(value, int)}

    def decode(self, value: Any) -> results.Value:
        numbers, text = value.number, value.text
        if len(numbers) + bool(text) + bool(value.numbers) != 1:
            name = reprlib.repr(value.name)
            raise InvalidArgument(f"The value of {name}: give exactly one number, text or a list.")
        if text:
            return text
        return _number(numbers[0], value.whole) if numbers else self._decode_points(value)

    def _decode_points(self, value: Any) -> list[Any]:
        _check_length(len(value.numbers))
        if len(value.texts) not in (0, len(value.numbers)):
            name = reprlib.repr(value.name)
            raise InvalidArgument(f"The value of {name}: give one text for each number, or none.")
        return [
            text or (None if math.isnan(number) else _number(number, value.whole))
            for number, text in zip_longest(value.numbers, value.texts)
        ]


def _number(number: float, whole: bool) -> float | int:
    return int(number) if whole and number.is_integer() else number


class Many(Shape):
    absent = ()

    def __init__(self, item: Shape) -> None:
        self.item = item

    def check(self, value: Any) -> list[Any]:
        if type(value) is not list and (
            isinstance(value, str | bytes | Mapping) or not isinstance(_native(value), Iterable)
        ):
            if value is None or isinstance(value, str | bytes):
                raise _wrong("a list", value)
            # MATLAB's jsonencode writes a list of one item without its brackets.
            value = [value]
        checked: list[Any] = []
        try:
            for item in value:
                checked.append(self.item.check(item))
                _check_length(len(checked))
        except Mistake as mistake:
            raise mistake.within(f"[{len(checked)}]") from None
        return checked

    def encode(self, value: Any) -> list[Any]:
        return [self.item.encode(item) for item in value]

    def decode(self, value: Any) -> list[Any]:
        _check_length(len(value))
        return [self.item.decode(item) for item in value]


class Named(Shape):
    """A dict by name, held in messages of `name` and `value`."""

    def __init__(self, item: Shape) -> None:
        self.item, self.absent = item, {}

    def check(self, value: Any) -> dict[str, Any]:
        checked = {}
        for name, item in _items(value):
            try:
                key = name if type(name) is str and name.isascii() else _TEXT.check(name)
                checked[key] = self.item.check(item)
            except Mistake as mistake:
                raise mistake.within(f"[{reprlib.repr(name)}]") from None
        return checked

    def encode(self, value: Any) -> list[Any]:
        return [{"name": name, "value": self.item.encode(item)} for name, item in value.items()]

    def decode(self, value: Any) -> dict[str, Any]:
        return {item.name: self.item.decode(item.value) for item in value}


class Levels(Named):
    """A dict of numbers and labels, held in Value messages."""

    item: Level

    def encode(self, value: Any) -> list[Any]:
        return [self.item.encode(item, name) for name, item in value.items()]

    def decode(self, value: Any) -> dict[str, Any]:
        decoded = {item.name: self.item.decode(item) for item in value}
        if len(decoded) < len(value):
            raise InvalidArgument("A name occurs twice among the values. Give each name once.")
        return decoded


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    # Duck typing admits a pandas Series, and a result that is passed back.
    if type(value) is dict:
        return value.items()
    if not hasattr(value, "keys"):
        raise _wrong("a dict of names and values", value)
    return dict(value).items()


class Wrapper(Shape):
    def __init__(self, name: str, inner: Shape) -> None:
        self.name, self.inner = name, inner

    def check(self, value: Any) -> Any:
        return self.inner.check(value)

    def encode(self, value: Any) -> dict[str, Any]:
        return {self.name: self.inner.encode(value)}

    def decode(self, value: Any) -> Any:
        return self.inner.decode(getattr(value, self.name))


_CONTAINERS = (list, dict, tuple)


class Struct(Shape):
    def __init__(self, message: Any) -> None:
        self.fields = {field.name: _shape(field) for field in message.fields}
        self._absent = {name: shape.absent for name, shape in self.fields.items()}
        self._build = getattr(results, message.name, dict)
        self._nested = [(f.name, self.fields[f.name]) for f in message.fields if f.message_type]
        self._decoders = {f: (f.name, self.fields[f.name].decode) for f in message.fields}
        # What each field decodes to if it is not on the wire. A list or a dict must be a new one.
        self._unset = {
            name: None if field.has_presence else decode(field.default_value)
            for field, (name, decode) in self._decoders.items()
        }
        self._containers = [(n, type(x)) for n, x in self._unset.items() if type(x) in _CONTAINERS]

    def check(self, value: Any) -> dict[str, Any]:
        checked = self._absent.copy()
        for name, item in _items(value):
            if name not in checked:
                raise self._unknown(name)
            try:
                checked[name] = self.fields[name].check(item)
            except Mistake as mistake:
                raise mistake.within(f".{name}") from None
        return checked

    def _unknown(self, name: object) -> Mistake:
        nearest = difflib.get_close_matches(str(name)[:200].lower(), self.fields, n=1)
        remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Use: {', '.join(self.fields)}."
        return Mistake(f"unknown field {reprlib.repr(name)}. {remedy}")

    def encode(self, value: Any) -> dict[str, Any]:
        content = value if isinstance(value, dict) else vars(value)
        encoded = {name: content[name] for name in self.fields}
        for name, shape in self._nested:
            if (item := encoded[name]) is not None:
                empty = type(item) in _CONTAINERS and not item and shape.absent is not None
                encoded[name] = None if empty else shape.encode(item)
        return encoded

    def decode(self, value: Any) -> Any:
        content = self._unset.copy()
        for name, empty in self._containers:
            content[name] = empty()
        for field, item in value.ListFields():
            name, decode = self._decoders[field]
            content[name] = decode(item)
        return self._build(**content)


_SCALARS: dict[int, Shape] = {
    FieldDescriptor.TYPE_STRING: _TEXT,
    FieldDescriptor.TYPE_BOOL: Flag(),
    FieldDescriptor.TYPE_DOUBLE: Number(),
    FieldDescriptor.TYPE_INT32: Whole(32),
    FieldDescriptor.TYPE_INT64: Whole(64),
}


def _shape(field: Any) -> Shape:
    message = field.message_type
    if message is None:
        item = Reason() if field.name == "reason" else _SCALARS[field.type]
    elif message.name == "Value":
        # A curve's values are the only ones without names.
        return Many(Level()) if field.containing_type.name == "Curve" else Levels(Level())
    elif [inner.name for inner in message.fields] == ["name", "value"]:
        return Named(_shape(message.fields[1]))
    elif len(message.fields) == 1:
        item = Wrapper(message.fields[0].name, _shape(message.fields[0]))
    else:
        item = Struct(message)
    return Many(item) if field.is_repeated else item
