"""What `hcaframe run` needs of the system and of a variant, and what to tell a user who lacks it."""

import errno
import os
import platform
import sys

from hcaframe.errors import ConfigError, HcaError
from hcaframe.registry import installed
from hcaframe.toolkit.variant import Variant
from hcaframe.uverbs.control import RUN_VARIABLE
from hcaframe.uverbs.provider import Provider

_NESTED = "this is already inside a `hcaframe run`, and runs cannot nest; start the command directly"
_FORBIDDEN = (
    "seccomp filters are forbidden here; allow the seccomp system call in the container's profile,"
    " as Docker's default profile does"
)
_OLD_KERNEL = "this kernel lacks the seccomp notifications of Linux 5.19; use that version or a later one"


class CannotRun(HcaError):  # noqa: N818
    """The system does not allow `hcaframe run`."""

    #: The exit status, as `env` has it.
    status = 125


def check_system() -> None:
    if sys.platform != "linux":
        raise CannotRun("`hcaframe run` needs Linux; use a Linux container or VM. The Python API works here")
    if platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        raise CannotRun(f"`hcaframe run` needs a 64-bit Python on x86-64 or aarch64, and this is {platform.machine()}")


def provider_for(variant: Variant) -> type[Provider]:
    provider: type[Provider] | None = installed().first_answer("open_uverbs", variant=variant)
    if provider is None:
        raise ConfigError(f"{variant.name} cannot run real programs: its plugin has no `open_uverbs` for it")
    return provider


def explain_refusal(number: int) -> CannotRun:
    """Why the kernel answered the request for a filter with this errno."""
    if number == errno.EBUSY:
        other = "another supervisor already handles this process's seccomp notifications, and Linux allows only one"
        return CannotRun(_NESTED if RUN_VARIABLE in os.environ else f"{other}; run hcaframe outside it")
    return CannotRun(_OLD_KERNEL if number == errno.EINVAL else _FORBIDDEN)
