"""Enough of C++ name lookup to follow `using`, aliases and namespaces through one file."""

from dataclasses import dataclass, field

from upsweep.audit.lint.replacements import (
    POLICIES,
    THRUST_ALGORITHMS,
    is_declared_by_cub,
    is_thrust_range,
    launches_nothing,
)

Name = tuple[str, ...]
"""A qualified name. A leading empty part stands for a leading `::`."""

# The one wrapper known without a #define in the file: PyTorch's, which extensions inherit.
PYTORCH_WRAPPER = "at_cuda_detail"


@dataclass
class Scope:
    namespace: Name | None = None
    function: str = ""
    names: dict[str, Name] = field(default_factory=dict)
    opened: list[Name] = field(default_factory=list)
    """Its `using namespace` directives."""


@dataclass
class _Branch:
    """One arm of an `#if`."""

    stack_before: list[Scope]
    host_policies: list[tuple[dict[str, Name], str]] = field(default_factory=list)


class Lookup:
    def __init__(self) -> None:
        self.stack = [Scope(namespace=())]
        self.macros: dict[str, Name] = {"THRUST_NS_QUALIFIER": ("thrust",)}
        self._namespaces: dict[Name, Scope] = {(): self.stack[0]}
        self._branches: list[_Branch] = []

    @property
    def scope(self) -> Scope:
        return self.stack[-1]

    def enter_block(self, function: str) -> None:
        """The body of `a::f()` sees the names of the class or namespace `a`."""
        owner = tuple(function.split("::")[:-1])
        opened = [self.resolve(owner)] if any(owner) and not self.scope.function else []
        self.stack.append(Scope(function=self.scope.function or function, opened=opened))

    def enter_class(self, name: str) -> None:
        path = self.scope.names[name] = (*(self.scope.namespace or ("?",)), name)
        self._namespaces[path] = Scope(function=self.scope.function)
        self.stack.append(self._namespaces[path])

    def enter_namespace(self, name: Name) -> None:
        """An empty name is a scope whose names stay visible after it, like `extern "C"`."""
        scope = self.scope
        for part in name:
            path = (*(scope.namespace or ()), part)
            scope.names[part] = path
            scope = self._namespaces.setdefault(path, Scope(path, opened=[path]))
        self.stack.append(scope)

    def leave(self) -> None:
        if len(self.stack) > 1:
            self.stack.pop()

    def enter_branch(self) -> None:
        self._branches.append(_Branch(list(self.stack)))

    def next_branch(self) -> None:
        """Each branch may open the same brace, so each starts from the same scopes."""
        if self._branches:
            self.stack = list(self._branches[-1].stack_before)
            self.leave_branch()
            self.enter_branch()

    def leave_branch(self) -> None:
        # Another build can give the same name a policy that does launch kernels.
        for names, name in self._branches.pop().host_policies if self._branches else ():
            if name in names:
                names[name] = ("thrust", "device")

    def bind(self, names: dict[str, Name], name: str, path: Name) -> None:
        names[name] = path
        if self._branches and (launches_nothing(path) or launches_nothing((*path, "par"))):
            self._branches[-1].host_policies.append((names, name))

    def resolve(self, name: Name) -> Name:
        name = self.macros.get(name[0], name[:1]) + name[1:]
        visible = self.stack[:1] if name[0] == "" else self._visible()
        first, *rest = filter(None, name)
        found = (self._member(scope, first, set()) for scope in visible)
        path = next(filter(None, found), (first,))
        for part in rest:
            inner = self._namespaces.get(path)
            path = (inner and self._member(inner, part, set())) or (*path, part)
        return path

    def _visible(self) -> list[Scope]:
        """Innermost first. `namespace a::b {` opens `a` too."""
        visible = []
        for scope in reversed(self.stack):
            path = scope.namespace or ()
            visible += [scope, *(self._namespaces[path[:n]] for n in range(len(path) - 1, 0, -1))]
        return visible

    def _member(self, scope: Scope, name: str, seen: set[Name]) -> Name | None:
        if name in scope.names:
            return scope.names[name]
        for namespace in scope.opened:
            if _declares(namespace, name):
                return (*namespace, name)
            if namespace in self._namespaces and namespace not in seen:
                seen.add(namespace)
                if found := self._member(self._namespaces[namespace], name, seen):
                    return found
        return None


def _declares(namespace: Name, name: str) -> bool:
    """What the headers, which are not read, put in a namespace."""
    if namespace[-1] == "thrust":
        return name in THRUST_ALGORITHMS or name in POLICIES or bool(is_thrust_range(name))
    if namespace[-1] == "cub":
        return bool(is_declared_by_cub(name))
    return namespace == (PYTORCH_WRAPPER,) and name == "cub"
