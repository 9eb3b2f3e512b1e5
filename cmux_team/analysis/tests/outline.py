"""Reads one source file into its tests: what each asserts, and whether it runs."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from cmux_team.analysis.tests import languages
from cmux_team.analysis.tests.languages import (
    ASSERTION_CALLEE,
    Language,
    Mark,
    ParsedSource,
    Unreadable,
    line_of,
)

MAX_NESTING = 40  # of groups, tests and functions
_MAX_DECORATORS = 200
_MAX_STATEMENT_BYTES = 400  # no more of a statement is needed to judge it

# Node types, for all grammars together.
_FUNCTIONS = {"function_definition", "function_declaration", "method_declaration", "function_item", "method"}
_GROUPS = {"class_definition", "class_declaration", "mod_item", "class", "module"}
_CALLS = {"call", "call_expression", "method_invocation", "macro_invocation"}
_CLOSURES = {
    "arrow_function",
    "function_expression",
    "func_literal",
    "lambda_expression",
    "closure_expression",
}
_BLOCKS = {"block", "statement_block", "statement_list", "body_statement", "block_body"}
_CONDITIONALS = {"if_statement", "if_expression", "if", "unless", "if_modifier", "unless_modifier"}
_HANDLERS = {"except_clause", "catch_clause"}
_ASSERTIONS = {"assert_statement", "raise_statement", "throw_statement"}
_RETURNS = {"return_statement", "return_expression", "return", "next"}
_COMMENTS = {"comment", "line_comment", "block_comment"}
_DECORATORS = {"decorator", "attribute_item"}

_STRING = re.compile(r""""(?:\\.|[^"\\\n]){0,500}"|'(?:\\.|[^'\\\n]){0,500}'""")
_ALWAYS_RETURNS = re.compile(r"(if\W{1,3}(true|True|1)\b\W{1,30})?(return|next)\b")
_ALWAYS_TRUE = re.compile(  # matched against an assertion without its spaces
    r"""(assert|(?![\w.]*(?i:false|not|fail|refute))[\w.:!]+\((t,)?)
        \(?(true|True|1|(?P<a>[\w"']+)(,|===?|\)\.[\w.]+\(?)(?P=a))(,["'].*["'])?\)*(\.[\w.]+(\(\))?)?;?$
      | assert[-+*/=<>()\d]+$
      | .*(orTrue|\|\|true)\)*;?$""",
    re.VERBOSE,
)
_COMMENTED_ASSERTION = re.compile(
    r"(?m)^\W{0,40}(assert\b.*[=(]|[\w.]*(assert|expect|t\.|require\.)[\w.!]*\()"
)
_CATCHES_ASSERTIONS = re.compile(
    r"except\s*:|except\b[^:]*\b(AssertionError|Exception|BaseException)\b"
    r"|catch\s*(\(\w+\)\s*)?\{|catch[^{]*\b(AssertionError|Throwable)\b"
)
_SUPPRESSES_ASSERTIONS = re.compile(r"with [\w.]*suppress\([^)]*\b(AssertionError|Exception|BaseException)\b")
_MARK_ALIAS = re.compile(r"(?s)(\w+) *= *((?:pytest|mark|unittest)\..*)")
_UNDEFINES_TEST = re.compile(r"del (?:\w+\.)?(test\w*)|(?:\w+\.)?(test\w*) *= *(?:None|lambda)\b")


@dataclass(eq=False)
class Definition:
    """A test, a group of tests, a helper function or the file itself."""

    path: str
    title: str = ""
    line: int = 1
    parent: "Definition | None" = None
    is_test: bool = False
    is_function: bool = False
    text: str = ""  # the header and the body, without the title
    own_marks: list[tuple[Mark, int]] = field(default_factory=list)  # each with its line
    assertions: int = 0
    idle_assertions: int = 0  # those that cannot fail: always true, never reached or commented out
    calls: set[str] = field(default_factory=set)

    @cached_property
    def lineage(self) -> list["Definition"]:
        """The definitions around this one, from the file down to itself."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @cached_property
    def local_name(self) -> str:
        return "::".join(definition.title for definition in self.lineage[1:])

    @property
    def name(self) -> str:
        return f"{self.path}::{self.local_name}"

    @property
    def marks(self) -> list[tuple[Mark, int]]:
        return [mark for definition in self.lineage for mark in definition.own_marks]

    @property
    def runs_before_each_test(self) -> bool:
        is_setup = re.fullmatch(r"(?i)set_?up(_?class|_method|_?module)?", self.title)
        return bool(is_setup) or (self.is_function and "autouse=True" in self.text[:200])

    @cached_property
    def words(self) -> Counter[str]:
        return Counter(re.findall(r"\w+", self.text))

    @cached_property
    def code(self) -> str:
        """The text without what a formatter changes."""
        return re.sub(r"""[\s"',;]""", "", self.text)


class _Place(NamedTuple):
    """What is known about the code around a node."""

    owner: Definition
    conditional: bool = False
    idle: bool = False  # an assertion here cannot fail the test
    in_closure: bool = False
    in_assertion: bool = False


def read_definitions(path: str, text: str, language: Language) -> list[Definition]:
    """The file's tests, groups and helper functions, in order. Raises `Unreadable` past a limit."""
    definitions = _Reader(path, text, language).read()
    if language.last_definition_wins:
        return list({definition.name: definition for definition in definitions}.values())
    return definitions


class _Reader:
    def __init__(self, path: str, text: str, language: Language) -> None:
        self.language = language
        self.source = ParsedSource(text, language.grammar)
        self.definitions: list[Definition] = []
        self.mark_aliases: dict[str, str] = {}  # from `slow = pytest.mark.skip`
        self.file = Definition(path)
        for pattern, mark in language.file_marks:
            if match := re.search(pattern, text):
                self.file.own_marks.append((mark, text.count("\n", 0, match.start()) + 1))
        if not re.search(language.collected_path, path):
            self.file.own_marks.append((Mark.NOT_COLLECTED, 1))

    def read(self) -> list[Definition]:
        pending = [(self.source.root, _Place(self.file))]  # no recursion: code can nest very deeply
        visited = 0
        while pending:
            if (visited := visited + 1) % 1000 == 0:  # reading the clock is slow
                self.source.check_time()
            node, place = pending.pop()
            inside = self._visit(node, place)
            pending += reversed(self._children(node, inside))
        return self.definitions

    def _visit(self, node: Node, place: _Place) -> _Place:
        """Record what the node says, and return the place of its children."""
        kind = node.type
        if kind in _FUNCTIONS or kind in _GROUPS:
            return self._visit_declaration(node, place)
        if kind in _CALLS:
            return self._visit_call(node, place)
        if kind in _ASSERTIONS:
            return self._count_assertion(node, place)
        if kind in _CLOSURES:  # except the one that is the body of a test
            return place._replace(in_closure=line_of(node) > place.owner.line + 1)
        if kind in _RETURNS:
            self._visit_return(node, place)
        elif kind in _COMMENTS and _COMMENTED_ASSERTION.search(self._start(node)):
            place.owner.idle_assertions += 1
        elif kind in ("assignment", "delete_statement"):
            self._visit_assignment(self._start(node), line_of(node), place.owner)
        return place

    def _visit_assignment(self, statement: str, line: int, owner: Definition) -> None:
        if re.match(r"pytestmark\b|(\w+\.)?__test__\b", statement):
            owner.own_marks += self._header_marks(statement, line)
        elif alias := _MARK_ALIAS.match(statement):
            self.mark_aliases[f"@{alias[1]}"] = f"@{alias[2]}"
        elif not owner.is_function and (undefined := _UNDEFINES_TEST.match(statement)):
            for definition in self.definitions:
                if definition.title in undefined.groups():
                    definition.own_marks.append((Mark.SKIPPED, line))

    def _children(self, node: Node, place: _Place) -> list[tuple[Node, _Place]]:
        children = node.named_children
        if node.type in _BLOCKS:
            return self._statements(children, place)
        if node.type in _CONDITIONALS:
            condition = languages.field(node, "condition")
            never = condition and self._start(condition).strip("()") in ("false", "False", "0")
            branch = languages.field(node, "consequence", "body")
            place = place._replace(conditional=True)
            idle_branch = branch if never and "unless" not in node.type else None
        elif self._hides_failures(node):
            idle_branch = languages.field(node, "body")
        else:
            idle_branch = None
            if node.type in _HANDLERS:
                place = place._replace(conditional=True)
        return [(child, place._replace(idle=True) if child == idle_branch else place) for child in children]

    def _statements(self, statements: list[Node], place: _Place) -> list[tuple[Node, _Place]]:
        placed = []
        for statement in statements:
            placed.append((statement, place))
            if statement.type == "identifier":  # Ruby calls a method without brackets
                self._mark_call(self._start(statement), statement, place)
            elif _ALWAYS_RETURNS.match(self.source.text(statement, 60)):
                place = place._replace(idle=True)
        return placed

    def _hides_failures(self, node: Node) -> bool:
        if node.type == "with_statement":
            return bool(_SUPPRESSES_ASSERTIONS.match(self._start(node)))
        return node.type == "try_statement" and any(map(self._ignores_assertions, node.named_children))

    def _ignores_assertions(self, node: Node) -> bool:
        if node.type not in _HANDLERS:
            return False
        handler = self._start(node)
        passes_it_on = re.search(r"raise|throw|assert|expect|fail|done\(|reject\(|\bt\.", handler)
        return bool(_CATCHES_ASSERTIONS.match(handler)) and not passes_it_on

    def _visit_return(self, node: Node, place: _Place) -> None:
        owner = place.owner
        before_any_assertion = owner.is_test and not owner.assertions and not place.in_closure
        if before_any_assertion and place.conditional and self._start(node).rstrip(";") in ("return", "next"):
            owner.own_marks.append((Mark.SKIPPED_IF, line_of(node)))

    def _visit_declaration(self, node: Node, place: _Place) -> _Place:
        name, body = languages.field(node, "name"), languages.field(node, "body")
        if name is None:
            return place
        title = self._start(name)
        signature = self.source.between(node.start_byte, body.start_byte if body else node.end_byte)
        header = "\n".join([*self._decorators(node), signature])
        definition = self._define(node, place, title, header)
        if node.type in _FUNCTIONS:
            definition.is_function = True
            definition.text = header.replace(title, "") + (self.source.text(body) if body else "")
            is_nested = any(outer.is_function for outer in place.owner.lineage)
            named_so = re.search(self.language.test_name, title)
            definition.is_test = not is_nested and bool(
                named_so or re.search(self.language.test_header, header)
            )
            definition.assertions += bool(re.search(self.language.assertion_header, header))
        return _Place(definition, idle=place.idle and not definition.is_function)

    def _decorators(self, node: Node) -> list[str]:
        found = []
        sibling = node.prev_named_sibling
        for _ in range(_MAX_DECORATORS):
            if sibling is None or sibling.type not in _DECORATORS | _COMMENTS:
                break
            if sibling.type in _DECORATORS:
                decorator = self.source.text(sibling)
                found.append(self.mark_aliases.get(decorator, decorator))
            sibling = sibling.prev_named_sibling
        return found[::-1]

    def _visit_call(self, node: Node, place: _Place) -> _Place:
        callee = self._callee(node)
        is_test = bool(re.search(self.language.test_callee, callee))
        if (is_test or re.search(self.language.group_callee, callee)) and (
            definition := self._define_by_call(node, place, callee)
        ):
            definition.is_test = is_test
            return _Place(definition)
        self._mark_call(callee, node, place)
        if not place.idle:
            for definition in place.owner.lineage[1:]:
                definition.calls.add(callee.rpartition(".")[2])
        if re.search(ASSERTION_CALLEE, callee) or re.search(self.language.assertion_callee, callee):
            return self._count_assertion(node, place)
        arguments = languages.field(node, "arguments")
        if arguments and re.match(r"\(t[,)]", self.source.text(arguments, 3)):
            return self._count_assertion(node, place)  # a helper that is given the test can fail it
        return place

    def _define_by_call(self, node: Node, place: _Place, callee: str) -> Definition | None:
        """Reads `it("title", options, body)`. None for a call that only looks like that."""
        argument_list, block = languages.field(node, "arguments"), languages.field(node, "block")
        arguments = argument_list.named_children if argument_list else []
        has_title = bool(arguments) and "string" in arguments[0].type
        has_body = block is not None or any(argument.type in _CLOSURES for argument in arguments)
        is_skip_statement = place.owner.is_test and not has_body and "." in callee
        if is_skip_statement or not (has_body or has_title):
            return None
        named = bool(arguments) and arguments[0].type not in _CLOSURES
        title = self._start(arguments[0]).strip("\"'`") if named else ""
        head_end = argument_list.start_byte if argument_list else node.start_byte + len(callee)
        options = [self._start(each) for each in arguments[named:] if each.type not in _CLOSURES]
        header = " ".join([self.source.between(node.start_byte, head_end), *options])
        body = self.source.between(arguments[0].end_byte if named else head_end, node.end_byte)
        definition = self._define(node, place, title or " ".join(body.split())[:80], header)
        definition.text = header + body
        return definition

    def _define(self, node: Node, place: _Place, title: str, header: str) -> Definition:
        if len(place.owner.lineage) > MAX_NESTING:
            raise Unreadable(f"nests more than {MAX_NESTING} definitions")
        definition = Definition(self.file.path, title, line_of(node), place.owner)
        definition.own_marks = self._header_marks(header, definition.line)
        if place.idle:
            definition.own_marks.append((Mark.SKIPPED, definition.line))
        self.definitions.append(definition)
        return definition

    def _header_marks(self, header: str, line: int) -> list[tuple[Mark, int]]:
        header = _STRING.sub('""', header)
        marks = []
        for pattern, mark in self.language.header_marks:
            header, count = re.subn(pattern, " ", header)
            marks += [(mark, line)] * count
        return marks

    def _mark_call(self, callee: str, node: Node, place: _Place) -> None:
        for pattern, mark in self.language.callee_marks:
            if re.search(pattern, callee):
                owner = place.owner
                if owner.parent and owner.runs_before_each_test:
                    owner = owner.parent
                conditional = place.conditional and mark is Mark.SKIPPED
                owner.own_marks.append((Mark.SKIPPED_IF if conditional else mark, line_of(node)))

    def _count_assertion(self, node: Node, place: _Place) -> _Place:
        if place.in_assertion:
            return place
        if place.idle or _ALWAYS_TRUE.match("".join(self._start(node).split())):
            place.owner.idle_assertions += 1
        else:
            for definition in place.owner.lineage:
                definition.assertions += 1
        return place._replace(in_assertion=True)

    def _callee(self, call: Node) -> str:
        """`expect(x).not.toBe(y)` gives `expect.not.toBe`."""
        parts = []
        node: Node | None = call
        for _ in range(12):
            if node is None:
                break
            if node.named_child_count == 0:
                parts.append(self.source.text(node, 100))
            elif name := languages.field(node, "attribute", "property", "field", "method", "name", "macro"):
                parts.append(self.source.text(name, 100))
            node = languages.field(node, "function", "object", "operand", "receiver", "value", "path")
        return ".".join(reversed(parts))

    def _start(self, node: Node) -> str:
        return self.source.text(node, _MAX_STATEMENT_BYTES)
