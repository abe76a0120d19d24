"""Lowers the imports and exports of ES modules and CommonJS.

Every top-level variable is a member of its module, so only an export under another name needs a step.
"""

from typing import ClassVar

from tree_sitter import Node

from bridge.audit.source import ir
from bridge.audit.source.lowering import Lowering
from bridge.audit.source.syntax import line, parts, text

_INTEROP = {"__importDefault", "__importStar", "__toESM", "_interopRequireDefault", "_interopRequireWildcard"}


class ScriptModules(Lowering):
    SYNONYMS: ClassVar[dict[str, str]] = {}

    def run(self, root: Node) -> None:
        self.assign(self.declare("exports", 1), self._own_module(1))
        super().run(root)

    def on_import_statement(self, node: Node) -> None:
        module = self._source(node)
        for clause in parts(node):
            for part in parts(clause) if clause.type == "import_clause" else []:
                if part.type == "identifier":
                    self._import(part, _default_of(module))
                elif part.type == "namespace_import":
                    self._import(parts(part)[0], module)
                for each in parts(part) if part.type == "named_imports" else []:
                    name = each.child_by_field_name("name") or each
                    member = ir.Member(line(each), module, text(name))
                    self._import(each.child_by_field_name("alias") or name, member)

    def on_export_statement(self, node: Node) -> None:
        at, own = line(node), self._own_module(line(node))
        source = self._source(node) if node.child_by_field_name("source") else None
        specifiers = [each for part in parts(node) if part.type == "export_clause" for each in parts(part)]
        if declaration := node.child_by_field_name("declaration"):
            self.lower(declaration)
            if any(child.type == "default" for child in node.children):
                name = text(declaration.child_by_field_name("name"))
                self.assign(ir.Member(at, own, "default"), self.use(name, at))
        elif value := node.child_by_field_name("value"):
            self.assign(ir.Member(at, own, "default"), self.lower(value))
        elif source and not specifiers:
            alias = [text(parts(part)[0]) for part in parts(node) if part.type == "namespace_export"]
            self.assign(ir.Member(at, own, alias[0] if alias else ir.PARENT), source)
        for each in specifiers:
            name, renamed = text(each.child_by_field_name("name")), text(each.child_by_field_name("alias"))
            if source or renamed:
                exported = ir.Member(at, source, name) if source else self.use(name, at)
                self.assign(ir.Member(at, own, renamed or name), exported)

    def export_whole(self, value: ir.Expr) -> ir.Expr:
        """`module.exports = value`."""
        return self.assign(ir.Member(value.line, self._own_module(value.line), ir.EXPORTED), value)

    def module_helper(self, name: str, argument: Node) -> ir.Expr | None:
        """The value of `require(argument)` and its kin, or None when `name` is another function."""
        at = line(argument)
        if name in ("require", "import", "__require") and argument.type == "string":
            return self.import_of(text(argument)[1:-1], at)
        if name == "__exportStar":
            return self.assign(ir.Member(at, self._own_module(at), ir.PARENT), self.lower(argument))
        return self.lower(argument) if name in _INTEROP else None

    def _own_module(self, at: int) -> ir.Import:
        return ir.Import(at, "", self.module.path)

    def _source(self, node: Node) -> ir.Import:
        return self.import_of(text(node.child_by_field_name("source"))[1:-1], line(node))

    def _import(self, local: Node, value: ir.Expr) -> None:
        self.assign(self.declare(text(local), line(local), imported=True), value)


def _default_of(module: ir.Import) -> ir.Expr:
    whole = ir.Member(module.line, module, ir.EXPORTED)
    return ir.Op(module.line, "or", [ir.Member(module.line, module, "default"), whole])
