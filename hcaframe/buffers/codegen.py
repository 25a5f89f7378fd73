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
        return self.fields[0].width == 8 * (self.stop - self.start)


class Compiler:
    """Generates the functions for some fields of one segment. Generated names start with an underscore."""

    def __init__(self, segment: str, fields: Sequence[Field[Any]], order: ByteOrder) -> None:
        self._segment = segment
        self._fields = fields
        self._order = order
        self._namespace: dict[str, Any] = {"_refuse": self._refuse, "_errors": (struct.error, TypeError)}
        self._arguments = ", ".join(field.name for field in fields)

    def reader(self) -> Callable[..., Any]:
        units = self._units(widen=True)
        unpack = self._struct(units, 0, units[-1].stop).unpack_from
        if all(unit.is_whole for unit in units) and [unit.fields[0] for unit in units] == list(self._fields):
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
        return self._encoder(self._arguments, [], f"return {self._pack(self._units(widen=True), 0, size)}")

    def whole_writer(self, size: int) -> Callable[..., Any]:
        store = f"_window[_at:_at + {size}] = {self._pack(self._units(widen=True), 0, size)}"
        return self._encoder(f"_window, _at, {self._arguments}", [], store)

    def writer(self) -> Callable[..., Any]:
        runs: list[list[_Unit]] = []
        for unit in self._units(widen=False):
            if runs and runs[-1][-1].stop == unit.start:
                runs[-1].append(unit)
            else:
                runs.append([unit])
        # Everything is packed before anything is stored, so that a refusal leaves no trace.
        packs = [f"_run{n} = {self._pack(run, run[0].start, run[-1].stop)}" for n, run in enumerate(runs)]
        stores = [f"_window[{_at(run[0].start)}:{_at(run[-1].stop)}] = _run{n}" for n, run in enumerate(runs)]
        return self._encoder(f"_window, _at, {self._arguments}", stores, *packs)

    def _units(self, *, widen: bool) -> list[_Unit]:
        """Group the fields. Three bytes grow to their word if `widen` allows it, and are cut in two if not."""
        units: list[_Unit] = []
        spans = [(self._span(field, widen), field) for field in self._fields]
        for (start, stop), field in sorted(spans, key=lambda pair: pair[0]):
            if units and start < units[-1].stop:
                units[-1].stop = max(units[-1].stop, stop)
                units[-1].fields.append(field)
            else:
                units.append(_Unit(start, stop, [field]))
        return [piece for unit in units for piece in self._fit(unit)]

    def _span(self, field: Field[Any], widen: bool) -> tuple[int, int]:
        start, stop = field.span(self._order)
        word = range(field.offset, field.offset + field.word)
        touched = {at for other in self._fields for at in range(*other.span(self._order)) if at in word}
        if not field.is_raw and stop - start not in _CODES and (widen or len(touched) == len(word)):
            return word.start, word.stop
        return start, stop

    @staticmethod
    def _fit(unit: _Unit) -> list[_Unit]:
        if unit.fields[0].is_raw or unit.stop - unit.start in _CODES:
            return [unit]
        return [_Unit(unit.start, unit.start + 1, unit.fields), _Unit(unit.start + 1, unit.stop, unit.fields)]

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
        is_cut = False
        for field in unit.fields:
            shift = field.shift(unit.start, unit.stop, self._order)
            terms.append(f"{field.name} {'<<' if shift > 0 else '>>'} {abs(shift)}" if shift else field.name)
            start, stop = field.span(self._order)
            is_cut |= start < unit.start or stop > unit.stop
        value = " | ".join(terms)
        return f"({value}) & {(1 << 8 * (unit.stop - unit.start)) - 1}" if is_cut else value

    def _extract(self, value: str, unit: _Unit, field: Field[Any]) -> str:
        shift = field.shift(unit.start, unit.stop, self._order)
        if shift:
            value += f" >> {shift}"
        return value if shift + field.width == 8 * (unit.stop - unit.start) else f"{value} & {(1 << field.width) - 1}"

    def _too_wide(self, field: Field[Any]) -> str:
        """A test for what `struct` would let through; empty if there is nothing."""
        if field.is_raw:
            return f"len({field.name}) != {field.word}"
        start, stop = field.span(self._order)
        shares = any(other is not field and other.offset == field.offset for other in self._fields)
        native = field.width == field.word * 8 or (field.width == 8 * (stop - start) != 24 and not shares)
        return "" if native else f"not 0 <= {field.name} <= {(1 << field.width) - 1}"

    def _encoder(self, parameters: str, afterwards: list[str], *encode: str) -> Callable[..., Any]:
        refuse = f"_refuse({self._arguments})"
        tests = " or ".join(filter(None, map(self._too_wide, self._fields)))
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
