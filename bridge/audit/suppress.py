"""Findings that a maintainer has accepted: by a comment beside them, or in a baseline."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from bridge.audit.report import Finding, Report
from bridge.audit.rules import RULES
from bridge.audit.source.files import Unreadable, read_text, shown

BASELINE_VERSION = 1

_IGNORE = re.compile(
    r"(?:#|//|/\*)\s*mcp-bridge:\s*ignore\b(?:\s*\[([^\]]*)\])?[\s:-]*(.*?)\s*(?:\*/)?$", re.I
)
_COMMENT_LINE = re.compile(r"\s*(#|//|/\*)")


class BadBaseline(Exception):
    pass


def apply_ignore(finding: Finding, lines: list[str]) -> str | None:
    """Honour a comment on the finding's line or just above it. Returns what is wrong with a bad one."""
    above = [text for text in lines[max(finding.line - 2, 0) : finding.line - 1] if _COMMENT_LINE.match(text)]
    for text in (*lines[finding.line - 1 : finding.line], *above):
        if not (comment := _IGNORE.search(text[-1000:].rstrip())):
            continue
        rules = [name.strip().lower() for name in (comment[1] or "").split(",")]
        if not comment[2] or not all(name in RULES for name in rules):
            return (
                f"{shown(finding.path)}:{finding.line}: an ignore needs a known rule and a reason, "
                f"as in `mcp-bridge: ignore[{finding.rule.id}] REASON`."
            )
        if finding.rule.id in rules:
            finding.suppressed = comment[2]
    return None


def add_fingerprints(findings: Iterable[Finding], root: Path) -> None:
    """Name each finding by its rule, file and symbol, which moving or reformatting a line leaves alone."""
    folder = root if root.is_dir() else root.parent
    seen: Counter[str] = Counter()
    for finding in findings:
        file = (
            finding.path.relative_to(folder).as_posix()
            if finding.path.is_relative_to(folder)
            else finding.path.name
        )
        identity = json.dumps([finding.rule.id, file, finding.symbol])
        seen[identity] += 1
        finding.fingerprint = sha256(f"{identity}{seen[identity]}".encode()).hexdigest()[:16]


def write_baseline(path: Path, reports: list[Report]) -> int:
    entries = [
        {
            "fingerprint": each.fingerprint,
            "rule": each.rule.id,
            "file": shown(each.path),
            "symbol": each.symbol,
        }
        for report in reports
        for each in report.findings
    ]
    path.write_text(
        json.dumps({"version": BASELINE_VERSION, "findings": entries}, indent=2) + "\n", encoding="utf-8"
    )
    return len(entries)


def read_baseline(path: Path) -> Counter[str]:
    try:
        baseline = json.loads(read_text(path))
        if baseline["version"] != BASELINE_VERSION:
            raise BadBaseline(f"{path} is not in format version {BASELINE_VERSION}, which this release reads")
        return Counter(entry["fingerprint"].lower() for entry in baseline["findings"])
    except (Unreadable, ValueError) as error:
        raise BadBaseline(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadBaseline(f"{path} is not a baseline; make one with --write-baseline") from error


def apply_baseline(baseline: Counter[str], reports: list[Report]) -> None:
    """Set known findings aside. The verdict stands: what they describe is still true of the server."""
    for report in reports:
        for finding in report.findings:
            if baseline[finding.fingerprint]:
                baseline[finding.fingerprint] -= 1
                finding.suppressed = "baseline"
        report.suppressed += [finding for finding in report.findings if finding.suppressed]
        report.findings = [finding for finding in report.findings if not finding.suppressed]
