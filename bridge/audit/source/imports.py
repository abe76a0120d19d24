"""What an import binds, and which file it names."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

from tree_sitter import Node

from bridge.audit.source.files import LANGUAGES, language_of
from bridge.audit.source.syntax import parts, text

_SCRIPT_SUFFIXES = [suffix for suffix in LANGUAGES if suffix != ".py"]
# Inside a package, `import mcp` or `import json` means the library even beside a file of that name.
_NEVER_SIBLINGS = {"mcp", "fastmcp", *sys.stdlib_module_names}
_PATH_ALIASES = ("@/", "~/", "#", "@", "src/")


@dataclass(frozen=True)
class Binding:
    """One name bound by a Python import: `from module import member as local`."""

    local: str
    module: str
    member: str | None
    node: Node

    @property
    def dotted(self) -> str:
        """What `local` stands for, such as `mcp.server.fastmcp.FastMCP`."""
        return f"{self.module}.{self.member}" if self.member else self.module


def python_bindings(statement: Node) -> Iterator[Binding]:
    """The names bound by an `import_statement` or `import_from_statement`. A star binds `*`."""
    source = statement.child_by_field_name("module_name")
    for node in parts(statement):
        if node == source:
            continue
        name = text(node.child_by_field_name("name") or node)
        alias = text(node.child_by_field_name("alias"))
        if source:
            yield Binding(alias or name, text(source), name, node)
        elif alias:
            yield Binding(alias, name, None, node)
        else:
            package = name.partition(".")[0]
            yield Binding(package, package, None, node)


class Resolver:
    """Finds the server's own file behind an import, without a search path or a build configuration."""

    def __init__(self, root: Path, exists: Callable[[Path], bool], packages: dict[str, Path]) -> None:
        self._root = root
        self._exists = exists
        self._packages = packages
        self._known_bases: dict[tuple[Path, bool], list[Path]] = {}
        self._known: dict[tuple[Path, str, bool], Path | None] = {}

    def resolve(self, importer: Path, specifier: str) -> Path | None:
        is_python = language_of(importer) == "python"
        key = (importer.parent, specifier, is_python)
        if key not in self._known:
            search = self._python_files if is_python else self._script_files
            self._known[key] = next(filter(self._exists, search(importer.parent, specifier)), None)
        return self._known[key]

    def _bases(self, folder: Path, outside_packages: bool) -> list[Path]:
        if (key := (folder, outside_packages)) not in self._known_bases:
            bases = (base for base in self._search_path(folder) if base.is_dir())
            self._known_bases[key] = [
                base for base in bases if not (outside_packages and (base / "__init__.py").exists())
            ]
        return self._known_bases[key]

    def _search_path(self, folder: Path) -> Iterator[Path]:
        for base in (folder, *folder.parents):
            yield base
            yield base / "src"
            if not base.is_relative_to(self._root) and not (base / "__init__.py").exists():
                return

    def _python_files(self, folder: Path, specifier: str) -> Iterator[Path]:
        name = specifier.lstrip(".")
        if dots := len(specifier) - len(name):
            bases = [Path(normpath(folder.joinpath(*[".."] * (dots - 1))))]
        else:
            bases = self._bases(folder, name.partition(".")[0] in _NEVER_SIBLINGS)
        for base in bases:
            stem = base.joinpath(*name.split("."))
            yield stem / "__init__.py"
            if name:
                yield stem.with_name(f"{stem.name}.py")

    def _script_files(self, folder: Path, specifier: str) -> Iterator[Path]:
        if specifier.startswith("."):
            stems = [folder / specifier]
        elif package := self._packages.get(specifier):
            stems = [package / "src", package, package / "dist"]
        elif alias := next((alias for alias in _PATH_ALIASES if specifier.startswith(alias)), None):
            stems = [base / specifier.removeprefix(alias) for base in self._bases(folder, False)]
        else:
            stems = []
        for stem in stems:
            # TypeScript imports `./a.js` to mean `./a.ts`.
            bare = normpath(stem.with_suffix("") if stem.suffix in _SCRIPT_SUFFIXES else stem)
            for suffix in _SCRIPT_SUFFIXES:
                yield Path(bare + suffix)
            for suffix in _SCRIPT_SUFFIXES:
                yield Path(bare, f"index{suffix}")
