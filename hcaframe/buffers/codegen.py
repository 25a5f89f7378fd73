"""Compiles a choice of fields to `struct` calls, so that a declared layout costs little more than a format string."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from attrs import define

from hcaframe.buffers.fields import ByteOrder, Field

_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


@define
class _Unit:
    """Bytes that `struct` handles as one value, and the fields in them."""

    start: int
    stop: int
    fields: list[Field[Any]]

    @property
    def code(self) -> str:
        size = self.stop - self.start
        return f"{size}s" if self.fields[0].is_raw else _CODES[size]

    @property
    def is_whole(self) -> bool:
        """One field fills it, so `struct` does all the work."""
        return len(self.fields) == 1 and self.fields[0].width == 8 * (self.stop - self.start)

    @property
    def fits(self) -> bool:
        return self.fields[0].is_raw or self.stop - self.start in _CODES

    def pieces(self) -> list[_Unit]:
        cut = self.start + 1
        return [self] if self.fits else [_Unit(self.start, cut, self.fields), _Unit(cut, self.stop, self.fields)]


def _merge(units: list[_Unit]) -> list[_Unit]:
    """Sort the units, and join those that share a byte."""
    merged: list[_Unit] = []
    for unit in sorted(units, key=lambda unit: unit.start):
        if merged and unit.start < merged[-1].stop:
            merged[-1].stop = max(merged[-1].stop, unit.stop)
            merged[-1].fields += unit.fields
        else:
            merged.append(unit)
    return merged


class Compiler:
    """Generates the functions for some fields of one segment. Generated names start with an underscore."""

    def __init__(self, segment: str, fields: Sequence[Field[Any]], order: ByteOrder, checked: bool) -> None:
        self._checked = checked
        self._segment = segment
        self._fields = fields
        self._order = order
        self._namespace: dict[str, Any] = {"_refuse": self._refuse, "_errors": (struct.error, TypeError)}
        self._arguments = ", ".join(field.name for field in fields)

    def reader(self) -> Callable[..., Any]:
        units = self._units(widen=True)
        unpack = self._struct(units, 0, units[-1].stop).unpack_from
        if self._is_plain(units):
            return unpack
        self._namespace["_unpack"] = unpack
        terms = {
            field.name: self._extract(f"_{n}", unit, field) for n, unit in enumerate(units) for field in unit.fields
        }
        return self._define(
            "_buffer, _at=0",
            f"{''.join(f'_{n}, ' for n in range(len(units)))}= _unpack(_buffer, _at)",
            f"return {''.join(f'{terms[field.name]}, ' for field in self._fields)}",
        )

    def packer(self, size: int) -> Callable[..., Any]:
        units = self._units(widen=True)
        if not self._checked and self._is_plain(units):
            return self._struct(units, 0, size).pack
        return self._encoder(self._arguments, units, [f"return {self._pack(units, 0, size)}"])

    def whole_writer(self, size: int) -> Callable[..., Any]:
        units = self._units(widen=True)
        store = f"_window[_at:_at + {size}] = {self._pack(units, 0, size)}"
        return self._encoder(f"_window, _at, {self._arguments}", units, [store])

    def writer(self) -> Callable[..., Any]:
        runs: list[list[_Unit]] = []
        units = self._units(widen=False)
        for unit in units:
            if runs and runs[-1][-1].stop == unit.start:
                runs[-1].append(unit)
            else:
                runs.append([unit])
        # Everything is packed before anything is stored, so that a refusal leaves no trace.
        packs = [f"_run{n} = {self._pack(run, run[0].start, run[-1].stop)}" for n, run in enumerate(runs)]
        stores = [f"_window[{_at(run[0].start)}:{_at(run[-1].stop)}] = _run{n}" for n, run in enumerate(runs)]
        return self._encoder(f"_window, _at, {self._arguments}", units, packs, *stores)

    def _units(self, *, widen: bool) -> list[_Unit]:
        """Group the fields. Three bytes grow to their word if that touches nothing else or `widen` allows it, and
        are cut in two if not.
        """
        units = _merge([_Unit(*field.span(self._order), [field]) for field in self._fields])
        touched = {at for unit in units for at in range(unit.start, unit.stop)}
        for unit in units:
            word = range(unit.fields[0].offset, unit.fields[0].offset + unit.fields[0].word)
            if not unit.fits and (widen or touched.issuperset(word)):
                unit.start, unit.stop = word.start, word.stop
        return [piece for unit in _merge(units) for piece in unit.pieces()]

    def _is_plain(self, units: list[_Unit]) -> bool:
        """`struct` alone handles the fields, in the order that they were named."""
        return all(unit.is_whole for unit in units) and [unit.fields[0] for unit in units] == list(self._fields)

    def _struct(self, units: list[_Unit], start: int, stop: int) -> struct.Struct:
        layout = ">" if self._order == "big" else "<"
        for unit in units:
            layout += f"{unit.start - start}x{unit.code}"
            start = unit.stop
        return struct.Struct(f"{layout}{stop - start}x")

    def _pack(self, units: list[_Unit], start: int, stop: int) -> str:
        self._namespace[f"_pack{start}"] = self._struct(units, start, stop).pack
        return f"_pack{start}({', '.join(map(self._combine, units))})"

    def _combine(self, unit: _Unit) -> str:
        terms = []
        for field in unit.fields:
            shift = field.shift(unit.start, unit.stop, self._order)
            terms.append(f"{field.name} {'<<' if shift > 0 else '>>'} {abs(shift)}" if shift else field.name)
        value = " | ".join(terms)
        return f"({value}) & {(1 << 8 * (unit.stop - unit.start)) - 1}" if self._is_cut(unit) else value

    def _extract(self, value: str, unit: _Unit, field: Field[Any]) -> str:
        shift = field.shift(unit.start, unit.stop, self._order)
        if shift:
            value += f" >> {shift}"
        return value if shift + field.width == 8 * (unit.stop - unit.start) else f"{value} & {(1 << field.width) - 1}"

    def _too_wide(self, units: list[_Unit]) -> str:
        """A test for the values that `struct` would let through; empty if there are none."""
        tests = [f"len({field.name}) != {field.word}" for field in self._fields if field.is_raw]
        # A field that ends at the top of its unit overflows the unit, which `struct` refuses.
        topmost = [field for unit in units for field in unit.fields if self._is_topmost(field, unit)]
        tests += [f"{field.name} >> {field.width}" for field in self._fields if field not in topmost]
        return " or ".join(tests)

    def _is_topmost(self, field: Field[Any], unit: _Unit) -> bool:
        top = field.shift(unit.start, unit.stop, self._order) + field.width
        return top == 8 * (unit.stop - unit.start) and not self._is_cut(unit)

    def _is_cut(self, unit: _Unit) -> bool:
        spans = (field.span(self._order) for field in unit.fields)
        return any(start < unit.start or stop > unit.stop for start, stop in spans)

    def _encoder(self, parameters: str, units: list[_Unit], encode: list[str], *afterwards: str) -> Callable[..., Any]:
        if not self._checked:
            return self._define(parameters, *encode, *afterwards)
        refuse = f"_refuse({self._arguments})"
        tests = self._too_wide(units)
        guarded = [f"if {tests}: {refuse}", *encode] if tests else encode
        body = ["try:", *(f" {line}" for line in guarded), "except _errors:", f" {refuse}", " raise", *afterwards]
        return self._define(parameters, *body)

    def _refuse(self, *values: object) -> None:
        for field, value in zip(self._fields, values, strict=True):
            field.check(self._segment, value)

    def _define(self, parameters: str, *body: str) -> Callable[..., Any]:
        source = "\n ".join([f"def {self._segment}({parameters}):", *body])
        exec(compile(source, f"<segment {self._segment}>", "exec"), self._namespace)
        function: Callable[..., Any] = self._namespace[self._segment]
        return function


def _at(offset: int) -> str:
    return f"_at + {offset}" if offset else "_at"
