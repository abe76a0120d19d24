"""One server's files, and what the rules have found out about them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from bridge.audit.port.code import IMPORTS, Code, Module
from bridge.audit.port.document import Document
from bridge.audit.port.insertion import Insertion
from bridge.audit.port.origins import Origins, leftmost
from bridge.audit.source.files import Unreadable, discover, language_of
from bridge.audit.source.imports import Resolver


@dataclass(frozen=True, order=True)
class Obstacle:
    """Something that would stop working on 2.x, and what to do about it first."""

    path: Path
    line: int
    problem: str
    advice: str
    source: str = ""


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.inventory = discover(root, tests=True)
        self.resolver = Resolver(root if root.is_dir() else root.parent, Path.is_file, {})
        self.modules: list[Module] = []
        self.manifests: list[Document] = []
        self.notes: list[str] = []
        self.obstacles: set[Obstacle] = set()
        files, server = [*self.inventory.code, *self.inventory.manifests], discover(root)
        self._tests = {*files} - {*server.code, *server.manifests}
        for path in {path.resolve(): path for path in files if language_of(path) == "python"}.values():
            try:
                self.modules.append(Module(path, is_test=path in self._tests))
            except Unreadable as error:
                self.block_file(path, f"cannot be read: {error}", "repair it, or list it in .gitignore")
        self.origins = Origins(self.modules, self.resolver)
        self._insertions: dict[Code, Insertion] = {}

    @property
    def blockers(self) -> list[Obstacle]:
        """The obstacles in the server itself. Those in tests can be dealt with after the port."""
        return sorted(obstacle for obstacle in self.obstacles if obstacle.path not in self._tests)

    @property
    def changed(self) -> list[Document]:
        return [
            document for document in (*self.modules, *self.manifests) if document.after != document.before
        ]

    @cached_property
    def attribute_names(self) -> set[str]:
        return {attribute["attribute"].text for attribute in self.every("attribute")}

    @cached_property
    def sdk_references(self) -> list[tuple[Code, str]]:
        """Each `Tool` and `types.Tool`, with the dotted name that its import gives it."""
        named = ((code, self.origins.imported(code)) for code in self._uses_of_imports())
        return [(code, dotted) for code, dotted in named if dotted.startswith("mcp.")]

    def _uses_of_imports(self) -> Iterator[Code]:
        for module in self.modules:
            for local in sorted({binding.local for binding in module.imports.values()}):
                for code in module.variables.get(local, ()):
                    yield code
                    while code.fills("attribute", 0):
                        yield (code := code.parent)

    @cached_property
    def sdk_attributes(self) -> list[tuple[Code, str]]:
        """Each `a.b` that belongs to the SDK, with its short name."""
        return [(code, name) for code in self.every("attribute") if (name := self.origins.sdk(code))]

    @cached_property
    def sdk_calls(self) -> list[tuple[Code, str]]:
        """Each call into the SDK, with the short name of what it calls."""
        return [(call, name) for call in self.every("call") if (name := self._callee(call["function"]))]

    def _callee(self, function: Code) -> str:
        origin = self.origins.of(function)
        has_own_constructor = isinstance(origin, Code) and any(
            method["name"].text == "__init__" for method in origin["body"].parts
        )
        if has_own_constructor or function.text == "super":
            return ""
        return self.origins.sdk(function).removesuffix(".__init__")

    def every(self, *kinds: str) -> Iterator[Code]:
        return (code for module in self.modules for kind in kinds for code in module.by_kind[kind])

    def insertion_for(self, name: Code) -> Insertion:
        """Where to add code that must be there whenever the imported `name` is."""
        statement = self.origins.binder(leftmost(name)).parent
        siblings = statement.parent.parts
        *_, last = takewhile(lambda s: s.kind in IMPORTS, siblings[siblings.index(statement) :])
        if not last.is_alone:
            self.block(last, "the port adds code after this import", "give the import a line of its own")
        return self._insertions.setdefault(last, Insertion(last, self.origins))

    def write_insertions(self) -> None:
        for insertion in self._insertions.values():
            insertion.write()

    def block(self, code: Code, problem: str, advice: str) -> None:
        module = code.module
        source = module.source[module.line_start(code.start) : module.line_end(code.start)].decode().strip()
        self.obstacles.add(Obstacle(module.path, code.line, problem, advice, source))

    def block_file(self, path: Path, problem: str, advice: str) -> None:
        self.obstacles.add(Obstacle(path, 0, problem, advice))
