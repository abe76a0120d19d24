"""The report as JSON."""

import json
from typing import Any

from bridge.audit.report import Finding, Report
from bridge.audit.source.files import shown

FORMAT_VERSION = 1
_WORST_FIRST = ("needs-session", "unknown", "stateless")


def render(reports: list[Report]) -> str:
    """The top level has the worst verdict and every finding, for one server or a fleet."""
    document = {
        "version": FORMAT_VERSION,
        "verdict": min((report.verdict for report in reports), key=_WORST_FIRST.index),
        "findings": [_finding(each, report) for report in reports for each in report.findings],
        "suppressed": [_finding(each, report) for report in reports for each in report.suppressed],
        "skipped": [
            {"file": shown(each.path), "reason": each.reason, "by_design": each.by_design}
            for report in reports
            for each in report.skipped
        ],
        "servers": [_server(report) for report in reports],
    }
    return json.dumps(document, indent=2)


def _server(report: Report) -> dict[str, Any]:
    return {
        "path": shown(report.root),
        "verdict": report.verdict,
        "reason": report.reason,
        "command": report.command,
        "tools": report.tools,
        "files": report.files,
        "lines": report.lines,
        "caveats": report.caveats,
    }


def _finding(finding: Finding, report: Report) -> dict[str, Any]:
    return {
        "rule": finding.rule.id,
        "kind": finding.rule.kind,
        "severity": finding.severity,
        "file": shown(finding.path),
        "line": finding.line,
        "symbol": finding.symbol,
        "message": finding.message,
        "fix": finding.rule.fix,
        "writers": finding.writers,
        "readers": finding.readers,
        "related": [
            {"file": shown(place.path), "line": place.line, "note": place.note, "tools": place.tools}
            for place in finding.related
        ],
        "server": shown(report.root),
        "fingerprint": finding.fingerprint,
        **({"reason": finding.suppressed} if finding.suppressed else {}),
    }
