"""The catalogue of rules, which `rules.toml` holds."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

Severity = Literal["error", "warning", "deprecated", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "deprecated", "note")
"""The gravest first."""


@dataclass(frozen=True)
class Rule:
    id: str
    kind: str
    severity: Severity
    spec: str
    title: str
    why: str
    fix: str

    @property
    def url(self) -> str:
        return f"https://modelcontextprotocol.io/specification/2026-07-28/{self.spec}"


_CATALOGUE = tomllib.loads(files(__package__).joinpath("rules.toml").read_text(encoding="utf-8"))
RULES = {name: Rule(name, **fields) for name, fields in _CATALOGUE.items()}
