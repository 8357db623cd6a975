"""The wire format between the worker and Blender: one line of JSON, then the bytes of the arrays that it refers to.

A message consists of JSON values, NumPy arrays and the dataclasses of `records`. Sequences are decoded as tuples.
"""

import dataclasses
import json
from typing import IO, Any

import numpy as np

from . import records


def write_message(stream: IO[bytes], message: object) -> None:
    """Write `message` to `stream`, and flush it."""
    arrays: list[records.Array] = []
    header = json.dumps(_encode_value(message, arrays))
    stream.write(header.encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def read_message(stream: IO[bytes]) -> object:
    """Read one message from `stream`.

    Raises:
        EOFError: The stream ends before the message does.
    """
    header = stream.readline()
    if not header.endswith(b"\n"):
        raise EOFError("the stream ended before a message header")
    return _decode_value(json.loads(header), stream)


def _encode_value(value: object, arrays: list[records.Array]) -> object:
    """Return `value` as JSON data. Its arrays are appended to `arrays` in the order in which they are decoded."""
    match value:
        case np.ndarray():
            arrays.append(value)
            return {"dtype": value.dtype.str, "shape": value.shape}
        case np.generic():
            return value.item()
        case list() | tuple():
            return [_encode_value(item, arrays) for item in value]
        case dict():
            return {"items": {key: _encode_value(item, arrays) for key, item in value.items()}}
        case _ if dataclasses.is_dataclass(value):
            fields = {name: _encode_value(item, arrays) for name, item in vars(value).items()}
            return {"record": type(value).__name__, "fields": fields}
    return value


def _decode_value(data: Any, stream: IO[bytes]) -> object:
    match data:
        case {"dtype": dtype, "shape": shape}:
            return _read_array(stream, dtype, shape)
        case list():
            return tuple(_decode_value(item, stream) for item in data)
        case {"items": items}:
            return {key: _decode_value(item, stream) for key, item in items.items()}
        case {"record": class_name, "fields": fields}:
            return getattr(records, class_name)(**{name: _decode_value(item, stream) for name, item in fields.items()})
    return data


def _read_array(stream: IO[bytes], dtype: str, shape: list[int]) -> records.Array:
    byte_count = np.dtype(dtype).itemsize * int(np.prod(shape))
    content = stream.read(byte_count)
    if len(content) != byte_count:
        raise EOFError(f"the stream ended after {len(content)} of an array's {byte_count} bytes")
    return np.frombuffer(content, dtype).reshape(shape).copy()
