"""What an audit returns."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bridge.audit.rules import RULES, SEVERITIES, Rule, Severity
from bridge.audit.source.files import Skipped

Verdict = Literal["stateless", "needs-session", "unknown"]


@dataclass(frozen=True, order=True)
class Place:
    """Another line that a finding involves, such as a write to the state."""

    path: Path
    line: int
    note: str
    tools: tuple[str, ...] = ()
    excerpt: str = ""


@dataclass
class Finding:
    rule: Rule
    severity: Severity
    path: Path
    line: int
    symbol: str
    message: str
    needs_session: bool = False
    """Whether this finding alone makes the verdict `needs-session`."""
    writers: list[str] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)
    """Tools by name; other handlers by method, such as `resources/read`."""
    related: list[Place] = field(default_factory=list)
    excerpt: str = ""
    fingerprint: str = ""
    suppressed: str | None = None
    """The reason given by an inline ignore, or `baseline`."""

    @classmethod
    def of(cls, rule: str, path: Path, line: int, symbol: str, message: str) -> "Finding":
        return cls(RULES[rule], RULES[rule].severity, path, line, symbol, message)

    def reaches(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


@dataclass
class Report:
    """The audit of one server."""

    root: Path
    verdict: Verdict
    reason: str
    command: str | None
    """The `mcp-bridge serve` line that suits the server."""
    tools: list[str]
    findings: list[Finding]
    suppressed: list[Finding]
    skipped: list[Skipped]
    caveats: list[str]
    files: int
    lines: int

    @property
    def state(self) -> list[Finding]:
        """The findings that link the tools that write something to those that read it."""
        return [finding for finding in self.findings if finding.writers and finding.readers]

    @property
    def counts(self) -> Counter[Severity]:
        return Counter(finding.severity for finding in self.findings)
