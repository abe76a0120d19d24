"""What SDK 2.x asks of a project's requirements, whichever file declares them."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from bridge.audit.port import sdk
from bridge.audit.port.project import Project


class Requirements:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.pinned_in: set[Path] = set()
        bindings = (b for module in project.modules if not module.is_test for b in module.imports.values())
        imported = {binding.module.partition(".")[0] for binding in bindings}
        self.needed = [name for module, name in sdk.NO_LONGER_INSTALLED.items() if module in imported]

    def revise(self, path: Path, text: str, declared: list[str]) -> list[str]:
        """What stands in place of the requirement `text`, which is installed along with those `declared`."""
        if not (requirement := _parse(text)):
            return [text]
        name = canonicalize_name(requirement.name)
        if name == "fastmcp":
            self._project.block_file(path, "`fastmcp` decides the SDK's version", "depend on `mcp` instead")
        elif (floor := sdk.FLOORS.get(name)) and not _reaches(requirement.specifier, floor):
            self._project.block_file(path, f"`{text}` conflicts with SDK 2.x", f"allow {name} {floor}")
        if name != "mcp":
            return [text]
        self.pinned_in.add(path)
        extras = f"[{','.join(sorted(kept))}]" if (kept := requirement.extras - {"ws"}) else ""
        marker = text[text.index(";") :] if requirement.marker else ""
        present = {canonicalize_name(other.name) for other in map(_parse, declared) if other}
        return [f"mcp{extras}{sdk.VERSIONS}{marker}", *(name for name in self.needed if name not in present)]

    def python(self, path: Path, allowed: str) -> str:
        """A range of Python versions, raised to the SDK's lowest if this file asks for the SDK."""
        if path not in self.pinned_in:
            return allowed

        def raise_bound(bound: re.Match[str]) -> str:
            return ("^" if bound[1] == "^" else ">=") + sdk.PYTHON if is_too_old(bound[2]) else bound[0]

        raised = re.sub(r"(>=?|\^) *(3[\d.]*)", raise_bound, allowed)
        if (requirement := _parse(f"python{raised}")) and not _reaches(requirement.specifier, sdk.PYTHON):
            problem = f"SDK 2.x does not run on Python {allowed}"
            self._project.block_file(path, problem, f"allow Python {sdk.PYTHON}")
        return raised


def is_too_old(python: str) -> bool:
    return Version(python.rstrip(".")) < Version(sdk.PYTHON)


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _reaches(specifier: SpecifierSet, floor: str) -> bool:
    """Whether some version from `floor` on is allowed. If any is, one at or just above a bound is."""
    bounds = [floor, *re.findall(r"\d+(?:\.\d+)*", str(specifier))]
    candidates = (near for bound in bounds for near in (bound, f"{bound}.1"))
    return any(Version(version) >= Version(floor) for version in specifier.filter(candidates))
