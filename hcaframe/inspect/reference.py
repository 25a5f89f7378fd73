"""Writes docs/segments.md from the declarations: `python -m hcaframe.inspect.reference > docs/segments.md`."""

from collections.abc import Iterator
from inspect import cleandoc

from hcaframe.buffers.segment import Segment
from hcaframe.engine import headers
from hcaframe.inspect.families import all_families
from hcaframe.inspect.family import declared_in
from hcaframe.inspect.tables import in_memory_order
from hcaframe.toolkit import segments

_INTRODUCTION = """\
# Segments

The layouts that drivers write, adapters read and `hcaframe decode` prints. This page is generated from their
declarations by `python -m hcaframe.inspect.reference`. Bits count from 0, the lowest, within the big-endian word at
the offset. Bits that are not listed are reserved."""


def reference() -> str:
    """The page for the installed plugins."""
    chapters = {"Shared by the families": declared_in(segments), "Packet headers": declared_in(headers)}
    chapters |= {family.name: list(family.segments) for family in all_families()}
    blocks = [_INTRODUCTION]
    for title, layouts in chapters.items():
        blocks += [f"## {title}", *(block for layout in layouts for block in _section(layout))]
    return "\n\n".join(blocks) + "\n"


def _section(layout: type[Segment]) -> Iterator[str]:
    order = ", little-endian" if layout.byteorder == "little" else ""
    yield f"### {layout.__name__} ({layout.size} bytes{order})"
    if layout.__doc__:
        yield cleandoc(layout.__doc__)
    rows = ["| offset | bits | field | notes |", "| --- | --- | --- | --- |"]
    for field in in_memory_order(layout):
        if field.width == 8 * field.word:
            extent = f"{field.word} bytes" if field.word > 1 else "1 byte"
        else:
            extent = f"{field.high}:{field.low}" if field.width > 1 else str(field.low)
        values = ", ".join(f"{member.value:#x} {member.name}" for member in field.enum or ())
        rows.append(
            f"| {field.offset:#04x} | {extent} | `{field.name}` | {'; '.join(filter(None, (field.doc, values)))} |"
        )
    yield "\n".join(rows)


if __name__ == "__main__":
    print(reference(), end="")
