"""`hcaframe compare`."""

from __future__ import annotations

import re
from contextlib import ExitStack
from pathlib import Path

import click

from hcaframe.abi.enums import Opcode
from hcaframe.cli.common import config_option
from hcaframe.config import Config
from hcaframe.engine.fabric import Fabric
from hcaframe.errors import ConfigError, HcaError, printable, unknown
from hcaframe.inspect.pictures import Sheet
from hcaframe.inspect.pictures.compare import Request, draw_comparison, post_requests
from hcaframe.registry import installed
from hcaframe.verbs.device import Device

_OPCODES = {
    "send": Opcode.SEND,
    "send-imm": Opcode.SEND_WITH_IMM,
    "write": Opcode.RDMA_WRITE,
    "write-imm": Opcode.RDMA_WRITE_WITH_IMM,
    "read": Opcode.RDMA_READ,
    "swap": Opcode.ATOMIC_CMP_AND_SWP,
    "add": Opcode.ATOMIC_FETCH_AND_ADD,
}
_REQUEST = re.compile(r"([a-z-]+)(?::(\d{1,4})(b?))?")


def _parse_requests(ctx: click.Context, param: click.Parameter, text: str) -> list[Request]:
    requests = []
    for word in text.lower().replace(",", " ").split() or [""]:
        if not (match := _REQUEST.fullmatch(word)):
            raise click.BadParameter(f"{word[:40]!r} is not like send, write:4 or send:100B")
        if match[1] not in _OPCODES:
            raise click.BadParameter(unknown("request", match[1], _OPCODES))
        requests.append(Request(_OPCODES[match[1]], int(match[2] or 1), inline=bool(match[3])))
    return requests


@click.command("compare", short_help="Post the same requests on several variants, and show the rings.")
@click.argument("names", metavar="[VARIANT[:OPTION=VALUE]...]...", nargs=-1)
@click.option(
    "--post",
    "requests",
    metavar="REQUESTS",
    default="send,send,write:2,send:8,send,read,write:4",
    show_default=True,
    callback=_parse_requests,
    help=f"Any of {', '.join(_OPCODES)}; with :N for N gather entries, or :NB for N bytes inline.",
)
@click.option("--depth", type=click.IntRange(1, 1 << 16), help="max_send_wr. By default, one more than the requests.")
@click.option(
    "--after",
    type=click.IntRange(0, 100_000),
    default=0,
    metavar="N",
    help="Run N such requests first, to move on in the ring.",
)
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Also save the picture.")
@config_option
def command(
    names: tuple[str, ...], requests: list[Request], depth: int | None, after: int, svg: Path | None, config: Config
) -> None:
    """Post the same requests on an RC QP of each variant, by default all, and show the send rings side by side."""
    surveys = []
    with ExitStack() as devices:
        for name in names or installed().variants:
            driver, *settings = name.split(":")
            options = {option: value for option, _, value in (setting.partition("=") for setting in settings)}
            try:
                device = devices.enter_context(
                    Device(config.select(driver, options), Fabric(), installed(), (), owns_fabric=True)
                )
                surveys.append(
                    (printable(name), post_requests(device, requests, depth=depth or len(requests) + 1, after=after))
                )
            except HcaError as error:
                raise ConfigError(f"{name}: {error}") from None
        sheet = Sheet()
        sheet.console.print(draw_comparison(surveys, sheet.console.width))
    if svg is not None:
        try:
            sheet.save_svg(svg)
        except OSError as error:
            raise ConfigError(f"{svg}: {error.strerror}") from None
