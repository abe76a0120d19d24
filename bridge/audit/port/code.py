"""Python syntax that knows its place in the file and can rewrite itself."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tree_sitter import Node

from bridge.audit.port.document import Document
from bridge.audit.source import syntax
from bridge.audit.source.files import Unreadable
from bridge.audit.source.imports import Binding, python_bindings

IMPORTS = ("import_statement", "import_from_statement")
_CONSTANTS = ("integer", "float", "true", "false", "none")


class Code:
    """A syntax node. A part that is absent is `NOTHING`, so that lookups chain without checks."""

    __slots__ = ("_node", "kind", "module", "parent", "parts")

    def __init__(self, node: Node, parent: Code, module: Module) -> None:
        self._node = node
        self.kind = node.type
        self.parent = parent
        self.module = module
        self.parts: list[Code] = []

    def __getitem__(self, key: str | int) -> Code:
        """The part with this field name, or at this position."""
        if isinstance(key, int):
            return self.parts[key] if -len(self.parts) <= key < len(self.parts) else NOTHING
        field = self._node.child_by_field_name(key)
        return next((part for part in self.parts if part._node == field), NOTHING)

    def __bool__(self) -> bool:
        return bool(self.kind)

    @property
    def text(self) -> str:
        return self.module.source[self.start : self.end].decode() if self else ""

    @property
    def start(self) -> int:
        return self._node.start_byte

    @property
    def end(self) -> int:
        return self._node.end_byte

    @property
    def line(self) -> int:
        return syntax.line(self._node)

    @property
    def indent(self) -> str:
        line = self.module.source[self.module.line_start(self.start) : self.start]
        return line[: len(line) - len(line.lstrip(b" \t"))].decode()

    @property
    def string(self) -> str | None:
        """What stands between the quotes, if this is a string without placeholders."""
        if self.kind != "string" or any(part.kind == "interpolation" for part in self.parts):
            return None
        return "".join(part.text for part in self.parts[1:-1])

    @property
    def is_literal(self) -> bool:
        return self.kind in _CONSTANTS or self.string is not None

    @property
    def is_alone(self) -> bool:
        """Whether this statement has its lines to itself, but for a comment."""
        before = self.module.source[self.module.line_start(self.start) : self.start]
        after = self.module.source[self.end : self.module.line_end(self.end)]
        return not before.strip() and after.strip()[:1] in (b"", b"#")

    @property
    def call(self) -> Code:
        """The call whose function this is."""
        return self.parent if self.fills("call", "function") else NOTHING

    @property
    def positional(self) -> list[Code]:
        named = ("keyword_argument", "dictionary_splat")
        return [argument for argument in self["arguments"].parts if argument.kind not in named]

    @property
    def keywords(self) -> dict[str, Code]:
        return {a["name"].text: a for a in self["arguments"].parts if a.kind == "keyword_argument"}

    @property
    def parameters(self) -> dict[str, Code]:
        """The parameters of a function by name, without `*args` and `**kwargs`."""
        names = {p: p if p.kind == "identifier" else p[0] for p in self["parameters"].parts}
        return {name.text: parameter for parameter, name in names.items() if name.kind == "identifier"}

    @property
    def decorators(self) -> list[Code]:
        return [d[0] for d in self.parent.parts[:-1]] if self.parent.kind == "decorated_definition" else []

    def fills(self, kind: str, field: str | int) -> bool:
        return self.parent.kind == kind and self.parent[field] is self

    def inside(self, *kinds: str) -> Code:
        """The nearest ancestor of one of these kinds."""
        ancestor = self.parent
        while ancestor and ancestor.kind not in kinds:
            ancestor = ancestor.parent
        return ancestor

    def walk(self, *kinds: str) -> Iterator[Code]:
        """This and all below it, in source order; only of these kinds, if any are given."""
        pending = [self]
        while pending:
            code = pending.pop()
            if not kinds or code.kind in kinds:
                yield code
            pending.extend(reversed(code.parts))

    def replace(self, text: str) -> None:
        self.module.replace(self.start, self.end, text)

    def wrap(self, before: str = "", after: str = "") -> None:
        for offset, text in (self.start, before), (self.end, after):
            if text:
                self.module.replace(offset, offset, text)

    def take(self) -> str:
        return self.module.take(self.start, self.end)

    def add_argument(self, text: str) -> None:
        """Append to this list of arguments or parameters, on a line of its own if the others have one."""
        last, module = self[-1], self.module
        if not last:
            module.replace(self.start + 1, self.start + 1, text)
        elif not last.is_first_on_line:
            last.wrap(after=f", {text}")
        elif re.fullmatch(rb",\s*(#.*)?", module.source[last.end : module.line_end(last.end)]):
            last.add_lines_after(f"{text},")
        else:
            last.wrap(after=f",\n{last.indent}{text}")

    @property
    def is_first_on_line(self) -> bool:
        return self.module.line_start(self.start) + len(self.indent) == self.start

    def add_lines_after(self, lines: str) -> None:
        """Continue this statement's block with `lines`, which are indented in steps of four spaces."""
        end = self.module.line_end(self.end)
        self.module.replace(end, end, "\n" + self.module.reindent(lines, self.indent))


class _Nothing(Code):
    def __init__(self) -> None:
        self.kind, self.parent, self.parts = "", self, []

    def __getitem__(self, key: str | int) -> Code:
        return self


NOTHING: Code = _Nothing()


class Module(Document):
    """A Python file."""

    def __init__(self, path: Path, *, is_test: bool = False) -> None:
        super().__init__(path)
        self.is_test = is_test
        self.root = Code(parse(self.source), NOTHING, self)
        self.by_kind: defaultdict[str, list[Code]] = defaultdict(list)
        self.imports: dict[Code, Binding] = {}
        for code in self.root.walk():
            code.parts = [Code(node, code, self) for node in syntax.parts(code._node)]
            self.by_kind[code.kind].append(code)
            if code.kind in IMPORTS:
                clauses = {part._node: part for part in code.parts}
                self.imports |= {clauses[binding.node]: binding for binding in python_bindings(code._node)}
        self.variables: defaultdict[str, list[Code]] = defaultdict(list)
        for code in filter(_is_variable, self.by_kind["identifier"]):
            self.variables[code.text].append(code)
        self.names = {*self.variables, *(binding.local for binding in self.imports.values())}
        self.new_names: dict[Code, str] = {}
        """What the renamed imports bind after the port."""

    def claim(self, name: str) -> str:
        """A name like `name` that nothing in the file uses."""
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def reindent(self, lines: str, margin: str) -> str:
        def indent(spaces: re.Match[str]) -> str:
            return margin + self._indent_step * (len(spaces[0]) // 4)

        return re.sub(r"(?m)^ *(?=\S)", indent, lines)

    @cached_property
    def _indent_step(self) -> str:
        blocks = (block for block in self.by_kind["block"] if block.is_first_on_line)
        return next((block.indent.removeprefix(block.parent.indent) for block in blocks), "    ")


def parse(source: bytes) -> Node:
    tree = syntax.parse(source, "python")
    if error := syntax.first_error(tree):
        raise Unreadable(f"a syntax error on line {syntax.line(error)}")
    return tree


def _is_variable(identifier: Code) -> bool:
    if identifier.parent.kind in ("dotted_name", "aliased_import"):
        return identifier.fills("dotted_name", 0) and not identifier.inside(*IMPORTS)
    return not (identifier.fills("attribute", -1) or identifier.fills("keyword_argument", 0))
