"""Turns variables from JSON into Python values and back.

No integer loses a digit, a `Decimal` field gets every digit that was sent, and a number that JSON
cannot hold is an error rather than a silent `null`.
"""

import json
from collections.abc import Container
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Leaves room for the rest of a request below the 16,384,000 bytes at which the stream is ended.
MAX_BYTES = 16_000_000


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
    try:
        data = _encode(value)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise Unsendable(f"the variables cannot be written as JSON: {error}") from None
    if data[:1] != b"{":
        kind = type(value).__name__
        raise Unsendable(f"the variables must be a dict, a dataclass or a model, but got {kind}")
    if len(data) > MAX_BYTES:
        raise Unsendable(f"the variables take {len(data)} bytes; at most {MAX_BYTES} can be sent")
    # msgspec writes NaN and the infinities as null, so only output with a null needs the search.
    if b"null" in data:
        try:
            _encode_finite(msgspec.to_builtins(value, enc_hook=_fields))
        except ValueError:
            raise Unsendable("the variables hold NaN or Infinity, which JSON lacks") from None
    return data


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
