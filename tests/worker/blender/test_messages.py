"""The wire format between the worker and Blender."""

import io

import numpy as np
import pytest

from mvkubric.worker.blender.program.messages import read_message, write_message
from mvkubric.worker.blender.program.records import Keyframes, Request


def encode_messages(*messages):
    stream = io.BytesIO()
    for message in messages:
        write_message(stream, message)
    return stream.getvalue()


def test_arrays_keep_their_values_dtypes_and_shapes():
    arrays = (np.arange(6, dtype=np.uint8)[::2], np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros((0, 4)))
    stream = io.BytesIO(encode_messages(Request("animate", (Keyframes(*arrays),)), "next"))
    (keyframes,) = read_message(stream).arguments
    for actual, expected in zip((keyframes.times, keyframes.positions, keyframes.quaternions), arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert read_message(stream) == "next"


def test_user_options_are_not_interpreted():
    options = {"dtype": "<f8", "shape": (2,), "record": "Reply", "text": "é\n012", "flag": True, "empty": None}
    assert read_message(io.BytesIO(encode_messages(options))) == options


def test_truncated_message_raises_eof_error():
    content = encode_messages(np.arange(3))
    for length in range(len(content)):
        with pytest.raises(EOFError):
            read_message(io.BytesIO(content[:length]))
