from collections.abc import Callable

import click

import hcaframe
from benchmarks import api, commands, profile, programs, scale

PARTS = ("api", "profile", "scale", "commands", "programs")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--driver", "drivers", multiple=True, help="Only this variant; may be repeated.")
@click.option("--soft-roce", metavar="SCRIPT", help="A script that runs its one argument in a guest that has rxe0.")
def main(parts: tuple[str, ...], drivers: tuple[str, ...], soft_roce: str | None) -> None:
    """Print the figures of docs/performance.md as Markdown. By default, all the parts."""
    variants = drivers or list(hcaframe.installed().variants)
    runners: dict[str, Callable[[], None]] = {
        "api": lambda: api.main(variants),
        "profile": lambda: profile.main(variants),
        "scale": lambda: scale.main(variants),
        "commands": commands.main,
        "programs": lambda: programs.main(variants, soft_roce),
    }
    for part in parts or PARTS:
        runners[part]()


main()
