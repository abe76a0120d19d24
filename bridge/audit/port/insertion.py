"""Adds imports and definitions to a file without taking a name that the file already uses."""

import re
import sys

from bridge.audit.port import sdk
from bridge.audit.port.code import Code
from bridge.audit.port.origins import Origins


class Insertion:
    """New code after a run of imports. It runs when they do: at the top, in a function or under `try`."""

    def __init__(self, last_import: Code, origins: Origins) -> None:
        self._last_import = last_import
        self._module = module = last_import.module
        self._names = {
            _identity(sdk.renamed(binding.dotted)): module.new_names.get(clause, binding.local)
            for clause, binding in module.imports.items()
            if clause.parent.parent in (last_import.parent, module.root)
            and clause.start < last_import.end
            and all(binder in module.imports for binder in origins.binders(binding.local, last_import))
            # `import a.b` binds `a`, but does not load `a.c`.
            and binding.dotted != "mcp"
        }
        self._imports: dict[str, list[str]] = {}
        self._definitions: list[str] = []

    def name(self, dotted: str) -> str:
        """How to spell `dotted` here. Imports it if need be."""
        package, _, member = dotted.rpartition(".")
        if _identity(dotted) in self._names:
            return self._names[_identity(dotted)]
        if package in self._names:
            return f"{self._names[package]}.{member}"
        # An import that comes later, or in a function, may already use the name for the same thing.
        meanings = {b.dotted for b in self._module.imports.values() if b.local == member}
        local = member if meanings == {dotted} else self._module.claim(member)
        self._names[_identity(dotted)] = local
        self._imports.setdefault(package, []).append(member if local == member else f"{member} as {local}")
        return local

    def define(self, definition: str) -> None:
        self._definitions.append(definition)

    def write(self) -> None:
        imports = [f"import {name}" for name in self._imports.pop("", ())]
        imports += [f"from {package} import {', '.join(sorted(n))}" for package, n in self._imports.items()]
        imports.sort(key=_conventional_order)
        rest = self._module.source[self._last_import.end :]
        needs_gap = self._definitions and not re.match(rb".*\n\s*\n\s*\n", rest)
        if lines := "\n\n\n".join(["\n".join(imports), *self._definitions]):
            self._last_import.add_lines_after(lines.removeprefix("\n") + ("\n" if needs_gap else ""))


def _identity(dotted: str) -> str:
    """The same for every path by which the SDK exports a class."""
    return f"mcp:{name}" if (name := sdk.short_name(dotted)) else dotted


def _conventional_order(statement: str) -> tuple[bool, bool, str]:
    keyword, package, *_ = statement.split()
    return package.partition(".")[0] not in sys.stdlib_module_names, keyword == "from", package
