"""Saves what a console has printed as an SVG file that needs nothing from the network."""

from os import PathLike
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme

_THEME = TerminalTheme(
    background=(255, 255, 255),
    foreground=(31, 35, 40),
    normal=[
        (31, 35, 40),
        (207, 34, 46),
        (134, 214, 152),
        (212, 160, 23),
        (140, 184, 255),
        (219, 168, 250),
        (110, 208, 222),
        (225, 228, 232),
    ],
)
# Rich's own template draws a window, and loads a font from a server.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {terminal_height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" fill="#ffffff"/>
<g transform="translate({terminal_x}, 0)">
{backgrounds}
<g class="{unique_id}-matrix">
{matrix}
</g>
</g>
</svg>
"""


def write_svg(console: Console, path: str | PathLike[str]) -> None:
    """`console` must have been recording."""
    svg = console.export_svg(title="", theme=_THEME, clear=False, code_format=_TEMPLATE, unique_id="hca")
    Path(path).write_text(svg, encoding="utf-8")
