"""What an audit reports."""

from dataclasses import dataclass, field
from enum import StrEnum

from upsweep.audit.library import Library, Static


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Kind(StrEnum):
    SPLIT_GUARD = "split-guard"
    DUPLICATE_RUNTIME = "duplicate-runtime"
    SHARED_CACHE = "shared-cache"
    INTERPOSED_KERNEL = "interposed-kernel"
    LATENT = "latent"


@dataclass
class Finding:
    kind: Kind
    severity: Severity
    symbol: str
    libraries: list[Library]
    problem: str = ""
    remedy: str = ""
    reason: str | None = None
    """Why it is harmless or ignored. Such a finding is listed only on request."""
    callers: dict[Library, list[str]] = field(default_factory=dict)

    @property
    def fails(self) -> bool:
        return self.severity != Severity.NOTE

    @property
    def statics(self) -> dict[Library, Static]:
        return {
            library: library.statics[self.symbol]
            for library in self.libraries
            if self.symbol in library.statics and self.kind != Kind.DUPLICATE_RUNTIME
        }

    def order(self) -> tuple[bool, int, int, list[str], str]:
        """Sorts the worst first."""
        return (
            self.reason is not None,
            list(Severity).index(self.severity),
            list(Kind).index(self.kind),
            [library.label for library in self.libraries],
            self.symbol,
        )
