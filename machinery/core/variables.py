"""Turns variables from JSON into Python values and back.

No integer loses a digit, a `Decimal` field gets every digit that was sent, and a number that JSON
cannot hold is an error rather than a silent `null`.
"""

import json
from collections.abc import Container, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_UNWRITABLE = (TypeError, ValueError, RecursionError, msgspec.EncodeError)


class Unsendable(ValueError):
    """A value cannot travel as a job's variables."""


def decode(data: bytes) -> dict[str, Any]:
    try:
        variables: dict[str, Any] = _decode(data or b"{}")
    except msgspec.DecodeError:
        # Valid JSON that msgspec turns down: half a surrogate pair, or a float out of range.
        variables = json.loads(data)
    return variables


def decode_as(data: bytes, model: type[T]) -> T:
    data = data or b"{}"
    if hasattr(model, "model_validate_json"):
        instance: T = _decode_for_pydantic(data, model)
        return instance
    return msgspec.json.decode(data, type=model)


def select(data: bytes, names: Container[str]) -> bytes:
    """Keeps the named variables, each as the bytes that came."""
    found = msgspec.json.decode(data or b"{}", type=dict[str, msgspec.Raw])
    return _encode({name: value for name, value in found.items() if name in names})


def encode(value: object) -> bytes:
    """Raises `Unsendable` unless `value` is None or makes a JSON object."""
    if value is None:
        return b"{}"
    data = encode_any(value, "the variables")
    if data[:1] != b"{":
        kind = type(value).__name__
        raise Unsendable(f"the variables must be a dict, a dataclass or a model, but got {kind}")
    return data


def encode_each(values: Sequence[object]) -> list[bytes]:
    """`encode` for many, with one check for them all. An error names the entry at fault."""
    with suppress(*_UNWRITABLE):
        encoded = [b"{}" if value is None else _encode(value) for value in values]
        if {data[0] for data in encoded} <= set(b"{"):
            _check_numbers(values, b"".join(encoded), "the variables")
            return encoded
    encoded = []
    for index, value in enumerate(values):
        try:
            encoded.append(encode(value))
        except Unsendable as error:
            raise Unsendable(f"entry {index}: {error}") from None
    return encoded


def encode_any(value: object, what: str) -> bytes:
    """Any JSON value. Raises `Unsendable`."""
    try:
        data = _encode(value)
    except _UNWRITABLE as error:
        raise Unsendable(f"{what} cannot be written as JSON: {error}") from None
    _check_numbers(value, data, what)
    return data


def _check_numbers(value: object, data: bytes, what: str) -> None:
    # msgspec writes NaN and the infinities as null, so only output with a null needs the search.
    if data.find(b"null") >= 0:
        try:
            _encode_finite(msgspec.to_builtins(value, enc_hook=_fields))
        except ValueError:
            raise Unsendable(f"{what} cannot hold NaN or Infinity, which JSON lacks") from None


def _decode_for_pydantic(data: bytes, model: Any) -> Any:
    """Pydantic's parser reads each fraction as a float, so it gets only JSON that survives that."""
    exact_as_floats = True

    def number(digits: str) -> float | Decimal:
        nonlocal exact_as_floats
        if repr(rounded := float(digits)) == digits:
            return rounded
        exact_as_floats = False
        return Decimal(digits)

    values = json.loads(data, parse_float=number)
    return model.model_validate_json(data) if exact_as_floats else model.model_validate(values)


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"it has no place for a value of type {type(value).__name__}")


def _fields(value: Any) -> Any:
    """A model's values before its own serialiser, which also turns NaN into null, has seen them."""
    return value.model_dump() if hasattr(value, "model_dump") else None


_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=_dump, decimal_format="number").encode
_encode_finite = json.JSONEncoder(allow_nan=False, check_circular=False, skipkeys=True).encode
