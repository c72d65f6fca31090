import dataclasses
import json

import pytest
from torchgate.worker import protocol

TEXT = 'two\nlines\r\u2028 "é" \\ \0 \udcff'
VALUES = [TEXT, [TEXT, ""], {TEXT: [[0, 1]]}, 2**40, 0.1, True, None]
MESSAGES = [each for each in protocol.Message.__subclasses__() if each.__module__ == protocol.__name__]


@pytest.mark.parametrize("shift", range(len(VALUES)))
def test_every_message_is_one_line_and_comes_back_field_for_field(shift):
    assert protocol.Fork in MESSAGES and protocol.Ended in MESSAGES
    for kind in MESSAGES:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else []
        values = {field.name: VALUES[(at + shift) % len(VALUES)] for at, field in enumerate(fields)}
        line = kind(**values).encode()
        assert line.isascii() and line.splitlines(keepends=True) == [line] and line.endswith(b"\n")
        back = protocol.decode(bytearray(line))
        assert (type(back), vars(back)) == (kind, values)


def test_it_survives_a_test_that_patches_json(monkeypatch):
    for name in ("loads", "dumps", "JSONEncoder", "JSONDecoder"):
        monkeypatch.setattr(json, name, None)
    assert protocol.decode(protocol.Next("a").encode()) == protocol.Next("a")


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff",
        b"1",
        b"[]",
        b"{}",
        b'["Nope"]',
        b"[[]]",
        b'["Started"]',
        b'["Started", 1, 2]',
        b'["Sta',
        b"[" * 10**5,
    ],
    ids=lambda line: repr(line[:20]),
)
def test_what_is_no_message_raises_an_error_that_the_supervisor_expects(line):
    with pytest.raises((ValueError, KeyError, TypeError, RecursionError)):
        protocol.decode(line)
