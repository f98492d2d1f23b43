"""Reads a file's tokens once, keeping track of scopes, and collects the uses of Thrust and CUB."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

from upsweep.audit.lint.lookup import Lookup, Name, Scope
from upsweep.audit.lint.replacements import (
    POLICIES,
    THRUST_ALGORITHMS,
    is_cub_host_api,
    is_thrust_range,
    launches_nothing,
    wrapped,
)
from upsweep.audit.lint.suppressions import Suppression, find_suppressions
from upsweep.audit.lint.tokens import (
    ALTERNATIVES,
    CONDITIONALS,
    END_OF_DIRECTIVE,
    LITERAL,
    Token,
    tokenize,
)

THRUST_CALL, UNWRAPPED_CUB = "thrust-call", "unwrapped-cub"
WRAPPING_MACROS = {"CUB_WRAPPED_NAMESPACE", "THRUST_CUB_WRAPPED_NAMESPACE", "CUB_NS_PREFIX"}
BEFORE_EXPRESSIONS = {"return", "co_return", "co_yield", "co_await", "else", "do", "throw", "not"}
NOT_FUNCTIONS = {"__launch_bounds__", "__attribute__", "__declspec", "alignas", "decltype"}
# In `static ::cub::X` the name starts at the colons.
BEFORE_TYPES = {
    *("const", "constexpr", "extern", "friend", "inline", "mutable", "new", "static", "struct"),
    *("thread_local", "typename", "volatile", "__device__", "__host__", "__managed__"),
}
NOT_NAMES = BEFORE_EXPRESSIONS | BEFORE_TYPES
STATEMENT_BOUNDS = {"", ";", "{", "}", END_OF_DIRECTIVE}
# The namespaces below `thrust` that repeat its algorithms.
BACK_ENDS = {"thrust", "async", "cuda_cub", "generic"}
# Bounds the search for a closing bracket that unbalanced preprocessor branches may have left out.
MAX_CALL_TOKENS = 2000
MAX_CALL_TEXT = 160


class Waiver(Enum):
    """Why a use does not count."""

    HOST_POLICY = auto()
    COMMENT = auto()


@dataclass(frozen=True)
class Use:
    line: int
    column: int
    kind: str
    name: str
    replacement: str
    function: str
    arguments: str
    waiver: Waiver | None


def scan(source: str) -> tuple[list[Use], list[Suppression]]:
    tokens, comments = tokenize(source)
    suppressions = find_suppressions(comments, tokens)
    suppressed_lines = {each.target for each in suppressions if each.has_reason}
    return _Reader(tokens, suppressed_lines).read(), suppressions


class _Reader:
    def __init__(self, tokens: list[Token], suppressed_lines: set[int]) -> None:
        self._tokens, self._suppressed_lines = tokens, suppressed_lines
        self._words = [token.text for token in self._tokens]
        self._lookup = Lookup()
        self._uses: list[Use] = []
        self._function = ""
        """The first name called since the last `;` or brace: the function that a `{` would open."""
        self._class = ""
        """The class that a `{` would open."""
        self._parameters: dict[str, Name] = {}
        """Variables of Thrust's types that belong to the block a `{` would open."""
        self._aliases: list[Use] = []
        self._outside_directive: tuple[list[Scope], str] | None = None
        self._cub_included = self._cub_wrapped = False

    def read(self) -> list[Use]:
        at = 0
        while at < len(self._words):
            at = self._step(at)
        # An alias that this file never uses is for those that include it, where it cannot be seen.
        used = {tuple(use.name.split("::")[:2]) for use in self._uses}
        unused = [use for use in self._aliases if tuple(use.name.split("::")[:2]) not in used]
        return sorted(self._uses + unused, key=lambda use: (use.line, use.column))

    def _word(self, at: int) -> str:
        return self._words[at] if 0 <= at < len(self._words) else ""

    def _step(self, at: int) -> int:
        word = self._words[at]
        if word.startswith("#"):
            return self._directive(at)
        if word == "namespace":
            return self._namespace(at + 1)
        if word == "using":
            return self._using(at + 1)
        if word == "typedef":
            return self._typedef(at + 1)
        if word in ("struct", "class") and self._word(at + 2) in ("{", ":", "final"):
            self._class = self._word(at + 1)
            return at + 1
        if word == "::" or (word.isidentifier() and word not in NOT_NAMES):
            return self._mention(at)
        if word == END_OF_DIRECTIVE and self._outside_directive:
            self._lookup.stack, self._function = self._outside_directive
            self._outside_directive = None
        elif word == "{" and (self._word(at - 2), self._word(at - 1)) == ("extern", LITERAL):
            self._lookup.enter_namespace(())
        elif word == "{" and self._class.isidentifier():
            self._lookup.enter_class(self._class)
        elif word == "{":
            self._lookup.enter_block(self._function)
            self._lookup.scope.names.update(self._parameters)
        elif word == "}":
            self._lookup.leave()
        if word in ("{", "}", ";"):
            self._function, self._class, self._parameters = "", "", {}
        return at + 1

    def _name(self, at: int) -> tuple[Name, int]:
        """The qualified name that starts here, if any, and where it ends."""
        parts = []
        while self._word(at) in BEFORE_TYPES:
            at += 1
        if self._word(at) == "::" and self._word(at + 1).isidentifier():
            parts, at = [""], at + 1
        while self._word(at).isidentifier():
            parts.append(self._word(at))
            if self._word(at + 1) != "::" or not self._word(at + 2).isidentifier():
                return tuple(parts), at + 1
            at += 3 if self._word(at + 2) == "template" and self._word(at + 3).isidentifier() else 2
        return (), at

    def _directive(self, at: int) -> int:
        directive, lookup = self._words[at], self._lookup
        end = at
        while self._word(end) not in (END_OF_DIRECTIVE, ""):
            end += 1
        if directive in CONDITIONALS:
            lookup.enter_branch()
        elif directive in ALTERNATIVES:
            lookup.next_branch()
        elif directive == "#endif":
            lookup.leave_branch()
        elif directive == "#include" and self._words[at + 2 : at + 4] == ["cub", "/"]:
            self._cub_included = True
            if lookup.scope.namespace:  # wrapped by hand
                lookup.scope.names["cub"] = (*lookup.scope.namespace, "cub")
        elif directive == "#undef":
            lookup.macros.pop(self._word(at + 1), None)
        elif directive == "#define" and at + 1 < end:
            return self._define(at + 1, end)
        return end + 1

    def _define(self, at: int, end: int) -> int:
        macro, lookup = self._words[at], self._lookup
        self._cub_wrapped |= macro in WRAPPING_MACROS and not self._cub_included
        # In `#define T ::thrust` the macro's name is no qualifier, so its body is read apart.
        body, body_end = self._name(at + 1)
        if body and body_end == end:
            lookup.bind(lookup.macros, macro, lookup.resolve(body))
        self._words[at] = ";"
        self._outside_directive = lookup.stack, self._function
        lookup.stack = [*lookup.stack, Scope(function=macro)]
        return at + 1

    def _namespace(self, at: int) -> int:
        name, end = self._name(at)
        if len(name) == 1 and self._word(end) == "=":
            return self._alias(name[0], end + 1)
        if self._word(end) != "{":
            return end
        if name and self._word(at - 2) == "inline":
            self._lookup.scope.opened.append((*(self._lookup.scope.namespace or ()), *name))
        self._lookup.enter_namespace(name)
        self._function = ""
        return end + 1

    def _using(self, at: int) -> int:
        if self._word(at) == "namespace":
            name, end = self._name(at + 1)
            if name:
                self._lookup.scope.opened.append(self._lookup.resolve(name))
            return end
        name, end = self._name(at)
        if len(name) == 1 and self._word(end) == "=":
            return self._alias(name[0], end + 1)
        while len(name) > 1:
            self._lookup.bind(self._lookup.scope.names, name[-1], self._lookup.resolve(name))
            name, end = self._name(end + 1) if self._word(end) == "," else ((), end)
        return end

    def _typedef(self, at: int) -> int:
        target, end = self._name(at)
        end = self._after_brackets(end, "<", ">")
        if target and self._word(end).isidentifier() and self._word(end + 1) == ";":
            self._bind(self._word(end), target, at)
            return end + 1
        return at

    def _alias(self, alias: str, at: int) -> int:
        target, end = self._name(at)
        if not target or self._word(self._after_brackets(end, "<", ">")) != ";":
            return at
        self._bind(alias, target, at)
        return end

    def _bind(self, alias: str, target: Name, at: int) -> None:
        path = self._lookup.resolve(target)
        self._lookup.bind(self._lookup.scope.names, alias, path)
        if self._is_unwrapped_cub(path) and not self._lookup.scope.function:
            self._aliases.append(self._use(at, at, UNWRAPPED_CUB, "::".join(path)))

    def _mention(self, at: int) -> int:
        name, end = self._name(at)
        if not name:
            return at + 1
        in_brackets = bool(self._function)
        if not self._function and self._word(end) == "(" and name[-1] not in NOT_FUNCTIONS:
            self._function = "::".join(name)
        if self._word(at - 1) in (".", "->"):
            return end
        if name[0] == "" and self._follows_macro_or_template(at):
            # A qualifier that cannot be known, as in PyTorch's NO_ROCM(at_cuda_detail)::cub.
            name = ("?", *name[1:])
        path = self._lookup.resolve(name)
        if self._is_unwrapped_cub(path):
            self._uses.append(self._use(at, end, UNWRAPPED_CUB, "::".join(path)))
        elif path[-1] in THRUST_ALGORITHMS:
            self._algorithm(name, path, at, end)
        elif _leads_to_thrust(path) and (variable := self._variable(at, end)):
            names = self._parameters if in_brackets else self._lookup.scope.names
            self._lookup.bind(names, variable, path)
        return end

    def _is_unwrapped_cub(self, path: Name) -> bool:
        is_host_side = path[0] == "cub" and len(path) > 1 and is_cub_host_api(path[1])
        return bool(is_host_side) and not self._cub_wrapped

    def _variable(self, at: int, end: int) -> str:
        """The `v` of `auto v = NAME` or of `NAME<T>& v`."""
        if (self._word(at - 3), self._word(at - 1)) == ("auto", "="):
            return self._word(at - 2)
        after = self._after_brackets(end, "<", ">")
        while self._word(after) in ("&", "const"):
            after += 1
        return self._word(after) if self._word(after).isidentifier() else ""

    def _algorithm(self, name: Name, path: Name, at: int, end: int) -> None:
        call = self._after_brackets(end, "<", ">")
        argument, after = self._name(call + 1) if self._word(call) == "(" else ((), 0)
        first = self._lookup.resolve(argument) if argument else ()
        # An unqualified call finds Thrust's function through an argument of Thrust's.
        by_argument = len(path) == 1 and _leads_to_thrust(first)
        if by_argument and first[-1].endswith("_vector"):
            by_argument = self._word(after + 1) in ("begin", "cbegin", "rbegin", "data")
        if not (by_argument or ("thrust" in path[:-1] and path[-2] in BACK_ENDS)):
            return
        if len(name) == 1 and name[0] not in self._lookup.macros and not self._is_call(at, call):
            return
        use = self._use(at, end, THRUST_CALL, f"thrust::{path[-1]}", THRUST_ALGORITHMS[path[-1]])
        self._uses.append(
            replace(use, waiver=Waiver.HOST_POLICY) if launches_nothing(first) else use
        )

    def _is_call(self, at: int, call: int) -> bool:
        """Tells a call of a bare name like `count` from the user's own variable or function."""
        before, after = self._word(at - 1), self._after_brackets(call, "(", ")")
        scope = self._lookup.scope
        follows_type = (before.isidentifier() and before not in BEFORE_EXPRESSIONS) or (
            before in (">", "*", "&") and not scope.function
        )
        if follows_type or self._word(after) == "{":
            if scope.namespace is None:  # in a namespace it would overload Thrust's, not hide it
                scope.names[self._words[at]] = ("?", self._words[at])
            return False
        # Every algorithm takes two arguments or more, unlike the initialiser `count(0)`.
        arguments = self._words[call:after]
        return "," in arguments or arguments[-4:-1] == [".", ".", "."]

    def _follows_macro_or_template(self, at: int) -> bool:
        before, token = self._tokens[at - 1], self._tokens[at]
        if at and (before.line, before.column + 1) == (token.line, token.column):
            return before.text == ">" or (before.text == ")" and self._word(at - 4).isupper())
        return False

    def _after_brackets(self, at: int, opening: str, closing: str) -> int:
        """Where the brackets that open here end, or here if none do."""
        depth = 0
        for index in range(at, at + MAX_CALL_TOKENS if self._word(at) == opening else at):
            word = self._word(index)
            depth += (word == opening) - (word == closing)
            if not depth:
                return index + 1
            if not word or (opening == "<" and word in (";", "{")):
                break
        return at

    def _use(self, at: int, end: int, kind: str, name: str, advice: str = "") -> Use:
        """Without `advice`, the replacement is the same name, wrapped."""
        close = self._after_brackets(self._after_brackets(end, "<", ">"), "(", ")")
        arguments = "".join(
            f" {word}" if before == "," or (before + word).isidentifier() else word
            for before, word in pairwise(["(", *self._words[end:close]])
        )
        token, function = self._tokens[at], self._lookup.scope.function
        return Use(
            token.line,
            token.column,
            kind,
            name,
            wrapped(advice or name),
            function,
            arguments[:MAX_CALL_TEXT],
            Waiver.COMMENT if self._is_suppressed(at, close) else None,
        )

    def _is_suppressed(self, at: int, close: int) -> bool:
        """Whether a comment is about a line of the statement, other than one in a lambda's body."""
        if not self._suppressed_lines:
            return False
        first = last = at
        while self._word(first - 1) not in STATEMENT_BOUNDS:
            first -= 1
        while last < close and self._word(last + 1) not in STATEMENT_BOUNDS:
            last += 1
        tokens = [*self._tokens[first : last + 1], self._tokens[max(at, close - 1)]]
        return any(token.line in self._suppressed_lines for token in tokens)


def _leads_to_thrust(path: Name) -> bool:
    """Whether this names one of Thrust's policies, iterators or containers."""
    if len(path) < 2 or path[0] != "thrust":
        return False
    return path[1] in (*POLICIES, "system") or bool(is_thrust_range(path[1]))
