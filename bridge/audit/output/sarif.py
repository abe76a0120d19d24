"""The report as SARIF 2.1.0."""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bridge.audit.output.wording import full_message, listing
from bridge.audit.report import Finding, Report
from bridge.audit.rules import RULES, Rule
from bridge.audit.source.files import shown

_LEVELS = {"error": "error", "warning": "warning", "deprecated": "note", "note": "note"}


def render(reports: list[Report]) -> str:
    problems = [
        {
            "level": "warning",
            "message": _text(f"Skipped: {each.reason}"),
            "locations": [_location(each.path, 1)],
        }
        for report in reports
        for each in report.skipped
        if not each.by_design
    ]
    driver = {
        "name": "mcp-bridge",
        "version": version("mcp-legacy-bridge"),
        "rules": [*map(_rule, RULES.values())],
    }
    is_complete = all(report.verdict != "unknown" for report in reports)
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": problems}],
        "results": [_result(each) for report in reports for each in (*report.findings, *report.suppressed)],
        "properties": {"verdicts": {shown(report.root): report.verdict for report in reports}},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.why},
        "help": {"text": rule.fix},
        "helpUri": rule.url,
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        "properties": {"tags": [rule.kind]},
    }


def _result(finding: Finding) -> dict[str, Any]:
    result: dict[str, Any] = {
        "ruleId": finding.rule.id,
        "level": _LEVELS[finding.severity],
        "message": _text(full_message(finding)),
        "locations": [_location(finding.path, finding.line)],
        "relatedLocations": [
            {
                "id": number,
                "message": _text(f"{place.note} by {listing(place.tools)}" if place.tools else place.note),
                **_location(place.path, place.line),
            }
            for number, place in enumerate(finding.related)
        ],
        "partialFingerprints": {"mcpBridge/v1": finding.fingerprint},
    }
    if finding.suppressed:
        kind = "external" if finding.suppressed == "baseline" else "inSource"
        result["suppressions"] = [{"kind": kind, "justification": finding.suppressed}]
    return result


def _text(message: str) -> dict[str, str]:
    """In a SARIF message, square brackets make a link and braces a placeholder."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", message).replace("{", "{{").replace("}", "}}")}


def _location(path: Path, line: int) -> dict[str, Any]:
    uri = quote(shown(path), errors="surrogateescape")
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}
