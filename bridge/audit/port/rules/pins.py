"""Raises the SDK's pin in each kind of file that can hold it."""

import re
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from bridge.audit.port import sdk
from bridge.audit.port.code import Module
from bridge.audit.port.document import Document
from bridge.audit.port.project import Project
from bridge.audit.port.requirements import Requirements, is_too_old
from bridge.audit.source.files import Unreadable

_SCRIPT_METADATA = re.compile(rb"(?m)^# /// script\r?\n((?:#(?: .*)?\r?\n)+?)# ///\r?$")
_REQUIREMENT_LINE = re.compile(
    rb"(?m)^([ \t]*)(?:install_requires *= *)?([A-Za-z][^#\r\n]*?)[ \t]*(#.*)?\r?$"
)
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")

_Table = MutableMapping[str, Any]


def port(project: Project) -> None:
    requirements = Requirements(project)
    modules = {module.path: module for module in project.modules}
    folders = sorted({path.parent for path in project.inventory.manifests} | {project.root})
    interpreters = [path for folder in folders for path in folder.glob(".python-version")]
    editors = {".toml": _in_pyproject, ".txt": _in_lines, ".cfg": _in_lines, "": _in_python_version}
    for path in sorted({*modules, *project.inventory.manifests, *interpreters}):
        try:
            if module := modules.get(path):
                _in_script_metadata(requirements, module)
                _in_setup_call(requirements, module, project)
            elif edit := editors.get(path.suffix):
                project.manifests.append(document := Document(path))
                edit(requirements, document)
        except (Unreadable, TOMLKitError) as error:
            project.block_file(path, f"its dependencies cannot be read: {error}", "repair it")
    if not requirements.pinned_in:
        needs = " ".join([f"'mcp{sdk.VERSIONS}'", *requirements.needed])
        project.notes.append(f"No pin was found to raise. Install {needs} on Python {sdk.PYTHON} or later.")
    for folder in folders:
        _check_environment(project, folder)


def _in_python_version(_: Requirements, document: Document) -> None:
    if (version := re.match(rb"3\.\d+(\.\d+)?", document.source)) and is_too_old(version[0].decode()):
        document.replace(*version.span(), sdk.PYTHON)


def _in_lines(requirements: Requirements, document: Document) -> None:
    """A requirements file or `setup.cfg`."""
    path, source = document.path, document.source
    is_config = path.suffix == ".cfg"
    start = len(source.partition(b"[options")[0]) if is_config else 0
    lines = {line: line[2].decode() for line in _REQUIREMENT_LINE.finditer(source, start)}
    for line, text in lines.items():
        new, *added = requirements.revise(path, text, [*lines.values()])
        if new != text:
            end, indent = document.line_end(line.end(2)), line[1].decode() or "    " * is_config
            document.replace(*line.span(2), new)
            document.replace(end, end, "".join(f"\n{indent}{name}" for name in added))
    if python := re.search(rb"(?m)^python_requires *= *([^\r\n]+)", source):
        document.replace(*python.span(1), requirements.python(path, python[1].decode()))


def _in_setup_call(requirements: Requirements, module: Module, project: Project) -> None:
    if module.path.name != "setup.py":
        return
    keywords = {keyword["name"].text: keyword["value"] for keyword in module.by_kind["keyword_argument"]}
    for name in keywords.keys() & {"install_requires", "extras_require"}:
        value = project.origins.binder(keywords[name]).parent["right"] or keywords[name]
        strings = {
            s: s.string for s in value.walk("string") if s.string and s.parent.kind in ("list", "tuple")
        }
        for string, text in strings.items():
            revised = requirements.revise(module.path, text, [*strings.values()])
            string.replace(", ".join(string[0].text + each + string[-1].text for each in revised))
    if (python := keywords.get("python_requires")) and python.string:
        python[1].replace(requirements.python(module.path, python.string))


def _in_script_metadata(requirements: Requirements, module: Module) -> None:
    """The dependencies that a script declares in a comment (PEP 723)."""
    if block := _SCRIPT_METADATA.search(module.source):
        toml = re.sub(r"(?m)^# ?", "", block[1].decode())
        if (revised := _revise_toml(requirements, module.path, toml)) != toml:
            lines = (f"# {line}".rstrip() + "\n" for line in revised.splitlines())
            module.replace(*block.span(1), "".join(lines))


def _in_pyproject(requirements: Requirements, document: Document) -> None:
    toml = document.source.decode()
    if (revised := _revise_toml(requirements, document.path, toml)) != toml:
        document.replace(0, len(document.source), revised)


def _revise_toml(requirements: Requirements, path: Path, toml: str) -> str:
    root = tomlkit.parse(toml)
    metadata, poetry = root.get("project", root), root.get("tool", {}).get("poetry", {})
    for array in _requirement_arrays(root):
        for index, text in enumerate(list(array)):
            declared = [item for item in (*metadata.get("dependencies", ()), *array) if isinstance(item, str)]
            new, *added = requirements.revise(path, text, declared) if isinstance(text, str) else [text]
            if new != text:
                array[index] = new
                array.extend(added)
    for group in poetry, *poetry.get("group", {}).values():
        _in_poetry_table(requirements, path, group.get("dependencies", {}))
    for table, key in (metadata, "requires-python"), (poetry.get("dependencies", {}), "python"):
        if key in table and (raised := requirements.python(path, table[key])) != table[key]:
            table[key] = raised
    return tomlkit.dumps(root)


def _requirement_arrays(table: _Table, *, all_are: bool = False) -> Iterator[list[Any]]:
    for key, value in table.items():
        if isinstance(value, list) and (all_are or key.endswith("dependencies")):
            yield value
        elif isinstance(value, dict):
            yield from _requirement_arrays(
                value, all_are=key.endswith(("-dependencies", "dependency-groups"))
            )


def _in_poetry_table(requirements: Requirements, path: Path, table: _Table) -> None:
    """`name = "^1.2"` or `name = {version = "^1.2"}`."""
    for name, entry in list(table.items()):
        holder, key = (entry, "version") if isinstance(entry, dict) else (table, name)
        version = str(holder.get(key, ""))
        for poetry, standard in (r"^\*$", ""), (r"^(?=\d)", "=="), (r"^(\^|~(?!=))(\d+\.\d+).*", r"~=\2"):
            version = re.sub(poetry, standard, version)
        new, *added = requirements.revise(path, name + version, list(table))
        if new != name + version:
            holder[key] = sdk.VERSIONS
            table.update(dict.fromkeys(added, "*"))


def _check_environment(project: Project, folder: Path) -> None:
    """What decides the installed versions, but is not the port's to edit."""
    hashed = (path for path in folder.glob("requirements*.txt") if "--hash" in _text(path))
    for path in *hashed, *(folder / lock for lock in _LOCKS):
        if path.is_file():
            project.notes.append(f"Generate {path.relative_to(project.root)} again.")
    for path in folder.glob("Dockerfile*"):
        if any(map(is_too_old, re.findall(r"(?im)^FROM .*python:?(3\.\d+)", _text(path)))):
            project.block_file(path, f"SDK 2.x needs Python {sdk.PYTHON} or later", "move to a newer image")
        if re.search(r"(?<![\w-])mcp(\[.*?\])?([=~]=1|[^\s]*<=?[12])", _text(path)):
            project.block_file(path, "this installs SDK 1.x", "move the pin into a requirements file")


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
