from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcaframe import FieldError, Opcode
from hcaframe.toolkit import Segment, bits, flag, raw, uint


class Sample(Segment, size=16):
    opcode = bits(0x00, 7, 0, enum=Opcode)
    qpn = bits(0x04, 31, 8)
    ds = bits(0x04, 5, 0)
    solicited = flag(0x08, 1)
    count = uint(0x08, 2)
    imm = raw(0x0C, 4)


def test_fields_lie_as_the_manuals_draw_them():
    data = Sample.pack(opcode=2, qpn=0xABCDEF, ds=3, solicited=1, count=0x1234, imm=b"wire")
    assert data.hex() == "00000002" "abcdef03" "12340002" "77697265"  # fmt: skip
    assert bytes(Sample.unpack(data)) == data
    assert (
        repr(Sample.unpack(data)) == "Sample(opcode=SEND, qpn=0xabcdef, ds=3, solicited=1, count=0x1234, imm=77697265)"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("opcode", 256), ("opcode", -1), ("qpn", 1 << 24), ("ds", 64), ("ds", -1), ("imm", b"abc"), ("count", "1")],
)
def test_a_value_that_does_not_fit_is_refused_and_leaves_no_trace(name, value):
    ring = memoryview(bytearray(b"\xee" * 16))
    with pytest.raises(FieldError, match=f"Sample.{name}"):
        Sample.writer("solicited", name)(ring, 0, 1, value)
    assert ring == b"\xee" * 16


def test_a_byte_that_shares_a_word_is_checked_too():
    layout = type("Layout", (Segment,), {"wide": bits(0, 31, 8), "narrow": uint(3, 1)}, size=4)
    with pytest.raises(FieldError, match="narrow"):
        layout.pack(wide=0, narrow=256)


def test_undeclared_bits_are_reserved():
    assert Sample.reserved_bits(b"\xff" * 16).hex() == "ffffff00000000c00000fffd00000000"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"a": bits(0, 8, 0), "b": bits(0, 9, 8)}, "overlaps"),
        ({"a": uint(2, 4)}, "outside"),
        ({"pack": flag(0, 0)}, "taken"),
    ],
)
def test_a_bad_declaration_fails_at_once(fields, complaint):
    with pytest.raises(TypeError, match=complaint):
        type("Bad", (Segment,), fields, size=4)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=st.data(), order=st.sampled_from(["big", "little"]))
def test_any_layout_agrees_with_plain_arithmetic(data, order):
    cuts = st.sets(st.integers(1, 31) | st.sampled_from([8, 16, 24]), max_size=4)
    places = {
        f"f{word}_{low}": (word, low, high - low)
        for word in (0, 4)
        for low, high in pairwise([0, *sorted(data.draw(cuts)), 32])
    }
    fields = {name: bits(word, low + width - 1, low) for name, (word, low, width) in places.items()}
    layout = type("Layout", (Segment,), fields, size=8, byteorder=order)
    names = data.draw(st.lists(st.sampled_from(list(places)), min_size=1, unique=True))
    values = [data.draw(st.integers(0, 2 ** places[name][2] - 1)) for name in names]

    def encode(numbers):
        words = [
            sum(n << places[f][1] for f, n in zip(names, numbers, strict=True) if places[f][0] == w) for w in (0, 4)
        ]
        return b"".join(word.to_bytes(4, order) for word in words)

    expected, touched = encode(values), encode([2 ** places[name][2] - 1 for name in names])
    assert layout.packer(*names)(*values) == expected
    ring = memoryview(bytearray(b"\xee" * 12))
    layout.writer(*names)(ring, 4, *values)
    assert ring[4:] == bytes(new if mask else 0xEE for new, mask in zip(expected, touched, strict=True))
    assert layout.reader(*names)(ring, 4) == tuple(values)
    for index, name in enumerate(names):
        wide = [*values[:index], 2 ** places[name][2], *values[index + 1 :]]
        for encoder in (layout.packer(*names), lambda *v: layout.writer(*names)(ring, 4, *v)):
            with pytest.raises(FieldError, match=name):
                encoder(*wide)
