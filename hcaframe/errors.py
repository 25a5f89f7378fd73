"""The exceptions that hcaframe raises."""

import difflib
import errno as errnos
from collections.abc import Iterable


class HcaError(Exception):
    """Base of every error that is the caller's to mend. The command line prints these without a traceback."""


class VerbsError(HcaError, OSError):
    """A refused call. `errno` is what libibverbs would return."""

    errno: int
    strerror: str

    def __str__(self) -> str:
        name = "EOPNOTSUPP" if self.errno == errnos.EOPNOTSUPP else errnos.errorcode[self.errno]
        return f"{self.strerror} ({name})"


class PostError(VerbsError):
    """A refused work request. Those before `index` stay posted, and the queue stays usable."""

    def __init__(self, errno: int, reason: str, index: int = 0) -> None:
        super().__init__(errno, reason)
        self.index = index

    def __str__(self) -> str:
        return f"request {self.index} was refused: {super().__str__()}"


class ConfigError(HcaError, ValueError):
    """A driver name, option or configuration file that cannot be used."""

    errno = errnos.EINVAL


class FieldError(HcaError, ValueError):
    """A value that does not fit its field in a segment."""

    errno = errnos.EINVAL


class MemoryGone(Exception):  # noqa: N818
    """Raised by a read of another process's registered memory, once that process has unmapped it or died."""

    owner_died = False


def invalid(reason: str) -> VerbsError:
    return VerbsError(errnos.EINVAL, reason)


def unsupported(reason: str) -> VerbsError:
    return VerbsError(errnos.EOPNOTSUPP, reason)


def require_range(name: str, value: object, highest: int, lowest: int = 0) -> None:
    """Refuse with EINVAL unless `value` is an integer from `lowest` to `highest`."""
    if not isinstance(value, int) or not lowest <= value <= highest:
        raise invalid(f"{name} is {value!r}, and must be an integer from {lowest} to {highest}")


def printable(text: str) -> str:
    """`text` with its control characters escaped, but for line ends, so that a terminal shows them and obeys none."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the nearest name and all the known ones."""
    names = sorted(known)
    spellings = {known.lower(): known for known in names}
    nearest = difflib.get_close_matches(name[:200].lower(), spellings, n=1, cutoff=0.5)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return f"unknown {kind} {name[:200]!r}.{hint} Known: {', '.join(names) or 'none'}."
