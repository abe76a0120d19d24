"""What an expression stands for: a name from a library, or a definition of the project's own.

A class and its instances are not told apart, nor a container and what it holds. So `ctx.session` and
`[ctx][0].session` both come to `Context.session`, which is all that a rewrite needs to know.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from pathlib import Path

from bridge.audit.port import sdk
from bridge.audit.port.code import NOTHING, Code, Module
from bridge.audit.source.imports import Binding, Resolver

Origin = str | Code | None
"""A dotted library name; a class, function or module of the project; or unknown."""

_SCOPES = {"module", "class_definition", "function_definition", "lambda", "generator_expression"}
_SCOPES |= {"list_comprehension", "set_comprehension", "dictionary_comprehension"}
_TRANSPARENT = {"await", "parenthesized_expression", "list", "list_splat", "subscript", "type"}
_TRANSPARENT |= {"list_comprehension", "generator_expression"}
_PATTERNS = ("pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "as_pattern_target")
_TYPING = ("typing.", "typing_extensions.", "collections.abc.")
_PASSES_THROUGH = re.compile(
    r"list|sorted|tuple|reversed|iter|next|(asyncio|copy)\.\w+|.*\.enter_async_context"
)
# Far more than real code needs, and well within Python's recursion limit.
_MAX_DEPTH = 50


class Origins:
    def __init__(self, modules: list[Module], resolver: Resolver) -> None:
        self._resolver = resolver
        self._modules: dict[Path | None, Module] = {module.path: module for module in modules}
        self._binders: defaultdict[tuple[Code, str], list[Code]] = defaultdict(list)
        self._calls: defaultdict[str, list[Code]] = defaultdict(list)
        self._known: dict[tuple[Callable[[Code], Origin], Code], Origin] = {}
        self._depth = 0
        for module in modules:
            for scope, name, binder in _declarations(module):
                self._binders[scope, name].append(binder)
            for call in module.by_kind["call"]:
                self._calls[(call["function"]["attribute"] or call["function"]).text].append(call)

    def sdk(self, code: Code) -> str:
        """The SDK's short name for `code`, such as `FastMCP.settings.port`, or "" if it is not the SDK's."""
        origin = self.of(code)
        if isinstance(origin, Code):
            origin = next((base for base in self._lineage(origin) if sdk.short_name(str(base))), None)
        return sdk.short_name(origin) if isinstance(origin, str) else ""

    def imported(self, code: Code) -> str:
        """The dotted library name that `code` spells through imports alone, as `types.Tool` does."""
        binding = code.module.imports.get(self.binder(leftmost(code))) if code else None
        origin = self.of(code) if binding else None
        if not binding or not isinstance(origin, str):
            return ""
        # The project's own modules pass on SDK names, but also instances: `from .app import server`.
        spelled = code["attribute"].text or binding.dotted.rpartition(".")[2]
        return origin if origin.rpartition(".")[2] == spelled else ""

    def binders(self, name: str, at: Code) -> list[Code]:
        """All that binds `name` as seen from `at`, the likeliest first."""
        scope = innermost = scope_of(at)
        while scope:
            is_visible = scope is innermost or scope.kind != "class_definition"
            if is_visible and (binders := self._binders.get((scope, name))):
                position = at.start if scope is innermost else scope.end
                return sorted(binders, key=lambda binder: _unlikelihood(binder, position))
            scope = scope_of(scope)
        return []

    def binder(self, name: Code) -> Code:
        return next(iter(self.binders(name.text, name)), NOTHING) if name.kind == "identifier" else NOTHING

    def of(self, code: Code) -> Origin:
        return self._once(self._evaluate, code)

    def _of_binders(self, binders: Iterable[Code]) -> Origin:
        return _first(self._once(self._bound, binder) for binder in binders)

    def _once(self, find: Callable[[Code], Origin], code: Code) -> Origin:
        key = find, code
        if key not in self._known and self._depth < _MAX_DEPTH:
            self._known[key] = None  # What is defined by itself is unknown.
            self._depth += 1
            self._known[key] = find(code)
            self._depth -= 1
        return self._known.get(key)

    def _evaluate(self, code: Code) -> Origin:
        match code.kind:
            case "identifier":
                return self._of_binders(self.binders(code.text, code))
            case "attribute":
                return self._member(self.of(code["object"]), code["attribute"].text)
            case "dotted_name":  # The class in a `case` pattern.
                return reduce(self._member, (part.text for part in code.parts[1:]), self.of(code[0]))
            case "call":
                return self._result(code)
            case "boolean_operator":
                return _first(map(self.of, code.parts))
            case "conditional_expression":
                return self.of(code[0]) or self.of(code[-1])
        return self.of(code[0]) if code.kind in _TRANSPARENT else None

    def _result(self, call: Code) -> Origin:
        if call["function"].text == "super":
            return _first(map(self.of, call.inside("class_definition")["superclasses"].parts))
        callee, arguments = self.of(call["function"]), call["arguments"]
        if _PASSES_THROUGH.fullmatch(callee if isinstance(callee, str) else call["function"].text):
            return self.of(arguments[0] if arguments.kind == "argument_list" else arguments)
        if not isinstance(callee, Code) or callee.kind != "function_definition":
            return callee
        returns = (r[0] for r in callee.walk("return_statement") if scope_of(r) is callee)
        return self._annotated(callee["return_type"]) or _first(map(self.of, returns))

    def _member(self, owner: Origin, name: str) -> Origin:
        for holder in self._lineage(owner):
            if isinstance(holder, str):
                return None if sdk.holds_user_data(holder, name) else f"{holder}.{name}"
            if binders := self._binders.get((holder, name)):
                return self._of_binders(binders)
            if holder.kind == "module" and holder.module.path.name == "__init__.py":
                return self._own_module(holder.module, f".{name}")
        return None

    def _lineage(self, origin: Origin) -> list[str | Code]:
        """A class and its bases, with those from the SDK and the project before other libraries'."""
        lineage = [origin] if origin else []
        for member in lineage:
            bases = member["superclasses"].parts if isinstance(member, Code) else []
            lineage += [base for base in map(self.of, bases) if base and base not in lineage]
        return sorted(lineage, key=lambda base: (isinstance(base, str), not sdk.short_name(str(base))))

    def _bound(self, binder: Code) -> Origin:
        if binding := binder.module.imports.get(binder):
            return self._import(binder.module, binding)
        holder = binder.parent
        match holder.kind:
            case "class_definition" | "function_definition":
                is_property = any(d.text.endswith("property") for d in holder.decorators)
                return self._annotated(holder["return_type"]) if is_property else holder
            case "assignment":
                return self._annotated(holder["type"]) or self.of(holder["right"])
            case "for_statement" | "for_in_clause" | "named_expression":
                return self.of(holder["right"] or holder["value"])
            case "as_pattern_target":
                return self.of(holder.parent[0])
            case "parameters":
                return self._argument(holder.parent, binder)
            case "typed_parameter" | "typed_default_parameter" | "default_parameter":
                return self._annotated(holder["type"]) or self._argument(holder.parent.parent, binder)
        return None

    def _import(self, module: Module, binding: Binding) -> Origin:
        if is_sdk(binding):
            return binding.dotted
        if binding.member and (submodule := self._own_module(module, as_submodule(binding))):
            return submodule
        if own := self._own_module(module, binding.module):
            return self._member(own, binding.member) if binding.member else own
        return None if binding.module.startswith(".") else binding.dotted

    def _own_module(self, importer: Module, specifier: str) -> Code | None:
        module = self._modules.get(self._resolver.resolve(importer.path, specifier))
        return module.root if module else None

    def _argument(self, function: Code, parameter: Code) -> Origin:
        """What the function's callers pass for a parameter that has no annotation."""
        names, called_as = list(function.parameters), function["name"].text
        owner = scope_of(function)
        if owner.kind == "class_definition" and names[:1] in (["self"], ["cls"]):
            if parameter.text == names.pop(0):
                return owner
            called_as = owner["name"].text if called_as == "__init__" else called_as
        if parameter.text not in names:
            return None
        for call in self._calls.get(called_as, ()):
            given = dict(zip(names, call.positional, strict=False))
            given |= {name: keyword["value"] for name, keyword in call.keywords.items()}
            origin = self.of(given.get(parameter.text, NOTHING))
            if origin and self.of(call["function"]) in (function, owner):
                return origin
        return None

    def _annotated(self, annotation: Code) -> Origin:
        """The first class that an annotation names, other than builtins and `typing`'s wrappers."""
        for part in annotation.walk("identifier", "attribute", "string"):
            if part.kind == "string":
                origin = self._of_binders(self.binders((part.string or "").split("[")[0], part))
            else:
                origin = None if part.parent.kind == "attribute" else self.of(part)
            if origin and not str(origin).startswith(_TYPING):
                return origin
        return None


def is_sdk(binding: Binding) -> bool:
    return binding.module.partition(".")[0] == "mcp"


def as_submodule(binding: Binding) -> str:
    """What `from a import b` imports if `b` is a module."""
    return f"{binding.module}{'' if binding.module.endswith('.') else '.'}{binding.member}"


def leftmost(code: Code) -> Code:
    """The `a` of `a.b.c`."""
    while code.kind == "attribute":
        code = code["object"]
    return code


def scope_of(code: Code) -> Code:
    return code.inside(*_SCOPES)


def _first(origins: Iterable[Origin]) -> Origin:
    return next(filter(None, origins), None)


def _unlikelihood(binder: Code, position: int) -> tuple[bool, bool, int]:
    """A binder in `except` is a stand-in for a failed import. Of the others, the last before a use wins."""
    statement = binder.parent if binder.parent.kind == "assignment" else binder
    is_stand_in = bool(binder.inside("except_clause")) and binder.parent.kind != "as_pattern_target"
    return is_stand_in, statement.end > position, abs(position - binder.start)


def _declarations(module: Module) -> Iterator[tuple[Code, str, Code]]:
    """Each binding as (scope, name, binder). `self.name = ...` binds in the class."""
    by_kind = module.by_kind
    shared = {(scope_of(s), name.text) for s in by_kind["global_statement"] for name in s.parts}
    for clause, binding in module.imports.items():
        yield scope_of(clause), binding.local, clause
    for definition in by_kind["class_definition"] + by_kind["function_definition"]:
        yield scope_of(definition), definition["name"].text, definition["name"]
    for function in by_kind["function_definition"] + by_kind["lambda"]:
        for name, parameter in function.parameters.items():
            yield function, name, parameter[0] or parameter
    kinds = ("assignment", "for_statement", "for_in_clause", "named_expression", "as_pattern_target")
    targets = [binder[0] for kind in kinds for binder in by_kind[kind]]
    targets += [binder[0] for binder in by_kind["augmented_assignment"]]
    for target in targets:
        if target.kind in _PATTERNS:
            targets += target.parts
        elif target.kind == "identifier":
            scope = scope_of(target)
            yield module.root if (scope, target.text) in shared else scope, target.text, target
        elif target.kind == "attribute" and target["object"].text in ("self", "cls"):
            yield target.inside("class_definition"), target["attribute"].text, target
