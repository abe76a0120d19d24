"""Raises the SDK's pin wherever it is declared, and declares what 1.x used to bring along."""

import re
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from tomlkit.exceptions import TOMLKitError

from bridge.audit.port import sdk
from bridge.audit.port.code import Module
from bridge.audit.port.document import Document
from bridge.audit.port.project import Project
from bridge.audit.source.files import Unreadable, language_of

_PYTHON = ".".join(map(str, sdk.PYTHON))
_SCRIPT_METADATA = re.compile(rb"(?m)^# /// script\r?\n((?:#(?: .*)?\r?\n)+?)# ///\r?$")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock")


def port(project: Project) -> None:
    pins = _Pins(project)
    for module in project.modules:
        pins.in_script_metadata(module)
        if module.path.name == "setup.py":
            pins.in_setup_call(module)
    for path in project.inventory.manifests:
        if path.name != "package.json" and language_of(path) != "python":
            try:
                project.manifests.append(document := Document(path))
                (pins.in_pyproject if path.suffix == ".toml" else pins.in_lines)(document)
            except (Unreadable, TOMLKitError) as error:
                project.block_file(path, f"cannot be read: {error}", "repair it")
    if not pins.raised:
        needs = " ".join([f"'mcp{sdk.VERSIONS}'", *pins.needed])
        project.notes.append(f"No file here declares `mcp`. Install {needs} on Python {_PYTHON} or later.")
    for folder in {path.parent for path in project.inventory.manifests}:
        project.notes += [f"Update {folder / lock}." for lock in _LOCKS if (folder / lock).exists()]
        _check_environment(project, folder)


class _Pins:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.raised = False
        modules = (module for module in project.modules if not module.is_test)
        imported = {b.module.partition(".")[0] for module in modules for b in module.imports.values()}
        self.needed = [name for module, name in sdk.NO_LONGER_INSTALLED.items() if module in imported]

    def revise(self, path: Path, text: str, declared: list[str]) -> list[str]:
        """What stands in place of the requirement `text`, one of those that are `declared` together."""
        requirement = _parse(text)
        name = canonicalize_name(requirement.name) if requirement else ""
        if name == "fastmcp":
            self._project.block_file(path, "`fastmcp` decides the SDK's version", "depend on `mcp` instead")
        if requirement and name in sdk.FLOORS and not _allows(requirement.specifier, sdk.FLOORS[name]):
            self._project.block_file(
                path, f"`{text}` conflicts with SDK 2.x", f"allow {name} {sdk.FLOORS[name]}"
            )
        if not requirement or name != "mcp":
            return [text]
        self.raised = True
        extras = f"[{','.join(sorted(kept))}]" if (kept := requirement.extras - {"ws"}) else ""
        marker = text[text.index(";") :] if requirement.marker else ""
        present = {canonicalize_name(other.name) for other in map(_parse, declared) if other}
        return [f"mcp{extras}{sdk.VERSIONS}{marker}", *(name for name in self.needed if name not in present)]

    def in_lines(self, document: Document) -> None:
        """A requirements file or `setup.cfg`."""
        is_config = document.path.suffix == ".cfg"
        start = document.source.find(b"[options") if is_config else 0
        pattern = rb"(?m)^([ \t]*)(?:install_requires *= *)?([A-Za-z][^#\r\n]*?)[ \t]*(#.*?)?\r?$"
        lines = list(re.compile(pattern).finditer(document.source, start)) if start >= 0 else []
        declared = [line[2].decode() for line in lines]
        for line, text in zip(lines, declared, strict=True):
            if re.match(r"mcp\b[^\w.-].*(\\|--hash.*)$", text):
                self._project.notes.append(f"Generate {document.path} again: its hashes pin SDK 1.x.")
                continue
            new, *added = self.revise(document.path, text, declared)
            document.replace(*line.span(2), new)
            end, indent = document.line_end(line.end(2)), line[1].decode() or ("    " if is_config else "")
            document.replace(end, end, "".join(f"\n{indent}{name}" for name in added))
            if self.raised and (floor := re.fullmatch(r"(python_requires *= *)(.*)", text)):
                document.take(*line.span(2))
                document.replace(*line.span(2), floor[1] + self._python(document.path, floor[2]))

    def in_setup_call(self, module: Module) -> None:
        keywords = {keyword["name"].text: keyword["value"] for keyword in module.by_kind["keyword_argument"]}
        for name in keywords.keys() & {"install_requires", "extras_require"}:
            value = self._project.origins.binder(keywords[name]).parent["right"] or keywords[name]
            strings = [s for s in value.walk("string") if s.string and s.parent.kind in ("list", "tuple")]
            declared = [string.string or "" for string in strings]
            for string, text in zip(strings, declared, strict=True):
                quote = string[0].text
                string.replace(", ".join(quote + r + quote for r in self.revise(module.path, text, declared)))
        if (floor := keywords.get("python_requires")) and floor.string:
            floor[1].replace(self._python(module.path, floor.string))

    def in_script_metadata(self, module: Module) -> None:
        """The dependencies that a script declares in a comment (PEP 723)."""
        if block := _SCRIPT_METADATA.search(module.source):
            toml = re.sub(r"(?m)^# ?", "", block[1].decode())
            try:
                revised = self._in_toml(module.path, toml)
            except TOMLKitError as error:
                return self._project.block_file(
                    module.path, f"its script metadata is broken: {error}", "repair it"
                )
            if revised != toml:
                module.replace(
                    *block.span(1), "".join(f"# {line}".rstrip() + "\n" for line in revised.splitlines())
                )
        return None

    def in_pyproject(self, document: Document) -> None:
        toml = document.source.decode()
        if (revised := self._in_toml(document.path, toml)) != toml:
            document.replace(0, len(document.source), revised)

    def _in_toml(self, path: Path, toml: str) -> str:
        root = tomlkit.parse(toml)
        for group in _dependency_groups(root):
            (self._in_array if isinstance(group, list) else self._in_table)(path, group)
        if tomlkit.dumps(root) != toml:
            poetry = root.get("tool", {}).get("poetry", {}).get("dependencies", {})
            for table, key in (root.get("project", root), "requires-python"), (poetry, "python"):
                if key in table and (raised := self._python(path, table[key])) != table[key]:
                    table[key] = raised
        return tomlkit.dumps(root)

    def _in_array(self, path: Path, array: list[Any]) -> None:
        declared = [item for item in array if isinstance(item, str)]
        for text in declared:
            new, *added = self.revise(path, text, declared)
            if new != text:
                array[array.index(text)] = new
            array.extend(added)

    def _in_table(self, path: Path, table: MutableMapping[str, Any]) -> None:
        """Poetry's `name = "^1.2"` and `name = {version = "^1.2"}`."""
        for name, entry in list(table.items()):
            holder, key = (entry, "version") if isinstance(entry, dict) else (table, name)
            version = re.sub(r"^(?=\d)", "==", re.sub(r"^~(?!=)", "~=", str(holder.get(key, ""))))
            text = name + ("" if version == "*" else version.replace("^", ">="))
            new, *added = self.revise(path, text, list(table))
            if new != text:
                holder[key] = sdk.VERSIONS
            table.update(dict.fromkeys(added, "*"))

    def _python(self, path: Path, allowed: str) -> str:
        """A range of Python versions, raised to the SDK's lowest."""
        raised = re.sub(
            r"(>=?|\^) *3\.(\d+)(\.\d+)?",
            lambda bound: (
                bound[0] if int(bound[2]) >= sdk.PYTHON[1] else bound[1].replace(">", ">=")[:2] + _PYTHON
            ),
            allowed,
        )
        if (requirement := _parse(f"python{raised}")) and not _allows(requirement.specifier, _PYTHON):
            self._project.block_file(
                path, f"SDK 2.x does not run on Python {allowed}", f"allow Python {_PYTHON}"
            )
        return raised


def _dependency_groups(table: MutableMapping[str, Any], within: bool = False) -> Iterator[Any]:
    for key, value in table.items():
        if isinstance(value, list) and (within or key.endswith("dependencies")):
            yield value
        elif isinstance(value, dict) and key in ("dependencies", "dev-dependencies") and not within:
            is_poetry = not any(isinstance(entry, list) for entry in value.values()) or "python" in value
            yield from [value] if is_poetry else _dependency_groups(value, True)
        elif isinstance(value, dict):
            yield from _dependency_groups(value, key in ("optional-dependencies", "dependency-groups"))


def _check_environment(project: Project, folder: Path) -> None:
    for path in [*folder.glob(".python-version"), *folder.glob("Dockerfile*")]:
        text = path.read_text(errors="replace") if path.is_file() else ""
        versions = re.findall(r"(?im)^(?:FROM .*python:?|)3\.(\d+)\b", text)
        if any(int(minor) < sdk.PYTHON[1] for minor in versions):
            project.block_file(path, f"SDK 2.x needs Python {_PYTHON} or later", "move to a newer Python")


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _allows(specifier: SpecifierSet, floor: str) -> bool:
    """Whether some version from `floor` on meets the specifier."""
    bounds = [floor, *(re.match(r"\d+(\.\d+)*", clause.version) for clause in specifier)]
    versions = [Version(bound if isinstance(bound, str) else bound[0]) for bound in bounds if bound]
    candidates = [near for v in versions if v >= Version(floor) for near in (str(v), f"{v}.1")]
    return any(specifier.filter(candidates))
