"""Draws a WQE or a CQE field by field, from the declarations of its segments."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hcaframe.abi.enums import SendFlags
from hcaframe.buffers.fields import Field
from hcaframe.buffers.segment import Segment
from hcaframe.inspect.entries import Cqe, Part, Wqe

_COUNTS = ("count", "length", "size", "units", "index", "counter")


def labelled(rows: Iterable[tuple[str, str]]) -> RenderableType:
    """Plain text in two columns, the second wrapped."""
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", min_width=10, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(Text(label), Text(text))
    return Padding(table, (0, 0, 0, 2))


def describe(wqe: Wqe) -> str:
    """A WQE in a few words."""
    op = wqe.op
    words = [wqe.operation]
    if op.inline:
        words.append(f"{len(op.inline)} B inline")
    if op.entries:
        count = len(op.entries)
        words.append(f"{wqe.length - len(op.inline)} B in {count} {'entry' if count == 1 else 'entries'}")
    words += [str(flag.name).lower() for flag in SendFlags(op.flags)]
    return ", ".join(words)


def describe_cqe(cqe: Cqe) -> str:
    """A CQE in a few words."""
    if cqe.status is not None:
        status = f"{cqe.status_name} ({cqe.status})"
    else:
        status = "No completion" if cqe.syndrome is None else f"Unknown syndrome {cqe.syndrome:#04x}"
    words = [
        " ".join(filter(None, (cqe.family, cqe.side))),
        cqe.operation,
        "" if cqe.qpn is None else f"QP {cqe.qpn:#x}",
        "" if cqe.wqe_counter is None else f"WQE {cqe.wqe_counter}",
    ]
    return f"{status}: {', '.join(filter(None, words))}" if any(words) else status


def draw_wqe(wqe: Wqe) -> RenderableType:
    return _draw_parts(wqe.parts)


def draw_cqe(cqe: Cqe) -> RenderableType:
    if cqe.layout is None or cqe.data is None:
        return Group()
    return _draw_parts([Part(cqe.layout.__name__, 0, cqe.data, cqe.layout)])


def _draw_parts(parts: Iterable[Part]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for part in parts:
        table.add_row(f"{part.offset:#05x}", Text(part.name), _contents(part))
    return Padding(table, (0, 0, 0, 2))


def _contents(part: Part) -> Text:
    if part.layout is None:
        return Text(part.data.hex(" ", -4))
    text = Text(" ").join(_fields(part.layout, part.data))
    reserved = part.layout.reserved_bits(part.data)
    words = [
        f"{part.offset + at:#x}={reserved[at : at + 4].hex()}"
        for at in range(0, len(reserved), 4)
        if any(reserved[at : at + 4])
    ]
    return text.append("\nreserved bits set: " + " ".join(words), "yellow") if words else text


def _fields(layout: type[Segment], data: bytes) -> Iterator[Text]:
    segment = layout.unpack(data)
    for field in in_memory_order(layout):
        value = getattr(segment, field.name)
        shown = str(value) if field.name.endswith(_COUNTS) else field.show(value)
        is_set = any(value) if isinstance(value, bytes) else bool(value)
        yield Text.assemble(f"{field.name}=", (shown, "bold"), style="" if is_set or field.enum else "dim")


def in_memory_order(layout: type[Segment]) -> list[Field[int] | Field[bytes]]:
    return sorted(layout.fields.values(), key=lambda field: (field.span(layout.byteorder)[0], -(field.high % 8)))
