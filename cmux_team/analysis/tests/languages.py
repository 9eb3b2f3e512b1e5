"""Parses each language with tree-sitter, and says how its test frameworks declare, skip and assert."""

import re
import time
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from importlib import import_module

import tree_sitter
from tree_sitter import Node

MAX_FILE_BYTES = 2_000_000
MAX_PARSE_SECONDS = 10  # of CPU time, to build a tree and walk it
_CHUNK_BYTES = 1024


class Unreadable(Exception):
    """The file is past a limit. The message completes the sentence "The file ..."."""


@cache
def _load(grammar: tuple[str, str]) -> tree_sitter.Language:
    module, function = grammar
    return tree_sitter.Language(getattr(import_module(module), function)())


class ParsedSource:
    """A file's text and its syntax tree."""

    def __init__(self, text: str, grammar: tuple[str, str]) -> None:
        self._bytes = text.encode(errors="replace")
        if len(self._bytes) > MAX_FILE_BYTES:
            raise Unreadable(f"is larger than {MAX_FILE_BYTES // 1_000_000} MB")
        self._deadline = time.thread_time() + MAX_PARSE_SECONDS

        def read(offset: int, _point: object) -> bytes:
            # Recovery from errors can take quadratic time. Ending the input early stops it.
            in_time = time.thread_time() < self._deadline
            return self._bytes[offset : offset + _CHUNK_BYTES] if in_time else b""

        self.root = tree_sitter.Parser(_load(grammar)).parse(read).root_node
        self.check_time()

    def check_time(self) -> None:
        if time.thread_time() >= self._deadline:
            raise Unreadable("takes too long to parse")

    def text(self, node: Node, limit: int = MAX_FILE_BYTES) -> str:
        return self.between(node.start_byte, min(node.end_byte, node.start_byte + limit))

    def between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def field(node: Node, *names: str) -> Node | None:
    """The first of the named children that the node has."""
    return next((child for name in names if (child := node.child_by_field_name(name))), None)


class Mark(StrEnum):
    """A way in which a test does not count. The value completes the sentence "The test ..."."""

    SKIPPED = "is now skipped"
    SKIPPED_IF = "is now skipped under a condition"
    EXPECTED_TO_FAIL = "is now expected to fail"
    FOCUSED = "is focused, so the other tests do not run"
    NOT_COLLECTED = "now has a name or a place that the test runner does not look for"


_NEVER = r"(?!)"
_TEST_FOLDER = r"(^|/)(tests?|specs?|__tests__|testing|e2e)/"


@dataclass(frozen=True)
class Language:
    """Regular expressions, except `grammar`. A *header* is the text of a declaration outside its body,
    with empty strings. A *callee* is the dotted name of a call without arguments, like `expect.toBe`."""

    grammar: tuple[str, str]  # the tree-sitter module and its function
    suffix: str
    test_path: str  # files that may hold tests
    collected_path: str = ""  # those among them that a runner finds by default
    test_name: str = _NEVER  # a function with such a name is a test
    test_header: str = _NEVER  # so is a function with such a header
    test_callee: str = _NEVER  # a call that declares a test
    group_callee: str = _NEVER  # a call that declares a group of tests
    header_marks: tuple[tuple[str, Mark], ...] = ()  # the first that matches at a position counts
    callee_marks: tuple[tuple[str, Mark], ...] = ()
    file_marks: tuple[tuple[str, Mark], ...] = ()  # in the text of the whole file
    assertion_callee: str = _NEVER  # besides ASSERTION_CALLEE
    assertion_header: str = _NEVER
    last_definition_wins: bool = False


ASSERTION_CALLEE = r"(?i:assert|(^|\.)_?(expect|should|must|verify|check|fail))"

PYTHON = Language(
    grammar=("tree_sitter_python", "language"),
    suffix=r"\.py$",
    test_path=_TEST_FOLDER + r"|(^|/)test[^/]*$|_tests?\.py$",
    collected_path=r"(^|/)test[^/]*$|_tests?\.py$",
    test_name=r"^test",
    header_marks=(
        (r"(?i:\bskip_?if)\(\s*(True|1)\b|\bskipUnless\(\s*(False|0)\b", Mark.SKIPPED),
        (r"[@.](?i:skip_?(if|unless))", Mark.SKIPPED_IF),
        (r"[@.]skip\b|\b__test__\s*=\s*False", Mark.SKIPPED),
        (r"[@.](xfail|expectedFailure)\b", Mark.EXPECTED_TO_FAIL),
        (r"@(pytest\.)?fixture\b|^class (?!\w*(Test|Mixin|Base))\w+(\((object)?\))?:", Mark.NOT_COLLECTED),
    ),
    callee_marks=(
        (r"^(pytest\.)?skip$|\.skipTest$|\bSkipTest$", Mark.SKIPPED),
        (r"\bimportorskip$", Mark.SKIPPED_IF),
        (r"^(pytest\.)?xfail$", Mark.EXPECTED_TO_FAIL),
    ),
    file_marks=((r"(?m)^(os\._exit|sys\.exit|exit)\(0?\)", Mark.SKIPPED),),
    assertion_callee=r"\b(raises|warns|deprecated_call|fnmatch_lines)$",
    last_definition_wins=True,
)

_JS_MODIFIERS = (
    r"(\.(only|skip|todo|each|for|concurrent|serial|sequential|parallel|failing|fails|fail|fixme"
    r"|skipIf|runIf|ignore))*$"
)
JAVASCRIPT = Language(
    grammar=("tree_sitter_typescript", "language_tsx"),  # which reads plain JavaScript and JSX too
    suffix=r"\.([cm]?js|[jt]sx)$",
    test_path=_TEST_FOLDER + r"|(^|[/._-])(test|spec|cy)\.\w+$|(^|/)test-[^/]*$",
    test_callee=r"^([xf]?(it|test|specify)|(t|tap|Deno|QUnit)\.test)" + _JS_MODIFIERS,
    group_callee=r"^([xf]?(describe|context|suite)|test\.describe)" + _JS_MODIFIERS,
    header_marks=(
        (r"^x|\.(skip|todo|fixme|ignore)\b|\.skipIf\(true|\b(skip|todo)\s*:\s*(true|\"\")", Mark.SKIPPED),
        (r"\.(skipIf|runIf)\b|\b(skip|todo)\s*:(?!\s*false)", Mark.SKIPPED_IF),
        (r"\.(failing|fails|fail)\b", Mark.EXPECTED_TO_FAIL),
        (r"^f(it|test|describe|context)\b|\.only\b|\bonly\s*:\s*true", Mark.FOCUSED),
    ),
    callee_marks=((r"^(this|t|ctx|context|test)\.(skip|todo|fixme)$|^(pending|skip)$", Mark.SKIPPED),),
    file_marks=((r"(?m)^process\.exit\(0?\)", Mark.SKIPPED),),
    assertion_callee=(
        r"^t\.(?!(end|plan|pass|teardown|after|before|log|comment|diagnostic|mock)\b)"
        r"|(^|\.)(ok|is|not|same|match|throws|rejects|(strict|deep|deepStrict|not)?[eE]quals?)$"
        r"|\b(get|find)(All)?By[A-Z]"
    ),
)
TYPESCRIPT = replace(
    JAVASCRIPT, grammar=("tree_sitter_typescript", "language_typescript"), suffix=r"\.[cm]?ts$"
)

GO = Language(
    grammar=("tree_sitter_go", "language"),
    suffix=r"\.go$",
    test_path=r"_test\.go$",
    collected_path=r"^(?!(.*/)?(_|testdata/))",
    test_name=r"^(Test(?!Main$)|Fuzz|Example)(?![a-z])",
    test_callee=r"^t\.Run$|^[XPF]?(It|Specify)$",
    group_callee=r"^[XPF]?(Describe|Context|When)$",
    header_marks=((r"^[XP][A-Z]", Mark.SKIPPED), (r"^F[A-Z]", Mark.FOCUSED)),
    callee_marks=((r"^((t|tb|f|\w+\.T)\.)?Skip(f|Now)?$", Mark.SKIPPED),),
    file_marks=(
        (r"(?m)^//(go:build| \+build) ignore", Mark.SKIPPED),
        (r"(?m)^//(go:build| \+build) ", Mark.SKIPPED_IF),
        (r"\A(?=[\s\S]*\nfunc TestMain\()(?![\s\S]*\bm(\.Run\b|[,)]))", Mark.SKIPPED),
    ),
    assertion_callee=r"^(t|tb|f)\.(Error|Fatal)|^(require|is|qt|s|suite)\.|^panic$",
)

RUST = Language(
    grammar=("tree_sitter_rust", "language"),
    suffix=r"\.rs$",
    test_path="",  # any file may hold a test module
    test_header=r"#\[(\w+::)*(test|rstest|test_case|quickcheck|wasm_bindgen_test)\b",
    header_marks=(
        (r"#\[ignore\b|#\[cfg\((any\(\)|false|FALSE|not\(test\))\)", Mark.SKIPPED),
        (r"#\[cfg\((?!test\))|#\[cfg_attr\([^\]]{0,200}\bignore\b", Mark.SKIPPED_IF),
        (r"#\[should_panic\b", Mark.EXPECTED_TO_FAIL),
    ),
    file_marks=((r"(?m)^#!\[cfg\((?!test\))", Mark.SKIPPED_IF),),
    assertion_callee=r"\b(panic|unreachable|unwrap|unwrap_err)$",
    assertion_header=r"#\[should_panic\b|->\s*[\w:]*Result",
)

JAVA = Language(
    grammar=("tree_sitter_java", "language"),
    suffix=r"\.java$",
    test_path=r"(^|/)(tests?|\w+Test)/|(Tests?|TestCase|IT)\.java$",
    collected_path=r"(^|/)Test[^/]*$|(Tests?|TestCase|IT)\.java$",
    test_header=(
        r"@([\w.]+\.)?(Test|ParameterizedTest|RepeatedTest|TestFactory|TestTemplate|Theory|Property)\b"
        r"|^public void test\w*\(\)"
    ),
    header_marks=(
        (r"@([\w.]+\.)?(Disabled|Ignore)\b|\benabled\s*=\s*false", Mark.SKIPPED),
        (r"@([\w.]+\.)?(Disabled|Enabled)[A-Z]", Mark.SKIPPED_IF),
        (r"\bprivate void\b", Mark.NOT_COLLECTED),
    ),
    callee_marks=((r"\bassume[A-Z]\w*$", Mark.SKIPPED_IF), (r"^(Assumptions\.)?abort$", Mark.SKIPPED)),
    assertion_callee=r"\bandExpect|^then\b",
    assertion_header=r"\bexpected(Exceptions)?\s*=",
)

RUBY = Language(
    grammar=("tree_sitter_ruby", "language"),
    suffix=r"\.rb$",
    test_path=_TEST_FOLDER + r"|_(spec|test)\.rb$",
    collected_path=r"_(spec|test)\.rb$|(^|/)(test|spec)_[^/]*$|/(support|shared\w*)/",
    test_name=r"^test_",
    test_callee=r"^[xf]?(it|specify|example|scenario)$|^(test|its|it_behaves_like|include_examples)$",
    group_callee=r"^(RSpec\.)?([xf]?(describe|context|feature)|shared_examples(_for)?)$",
    header_marks=(
        (r"^(RSpec\.)?x|:skip\b|\bskip:(?!\s*false)", Mark.SKIPPED),
        (r"\b(if|unless):", Mark.SKIPPED_IF),
        (r":pending\b|\bpending:", Mark.EXPECTED_TO_FAIL),
        (r"^(RSpec\.)?f(it|describe|context|specify|example)|:focus\b|\bfocus:\s*true", Mark.FOCUSED),
    ),
    callee_marks=((r"^(skip|omit)$", Mark.SKIPPED), (r"^(pending|pend)$", Mark.EXPECTED_TO_FAIL)),
    assertion_callee=r"(^|\.)(refute|wont_|flunk|is_expected)",
)

LANGUAGES = (PYTHON, JAVASCRIPT, TYPESCRIPT, GO, RUST, JAVA, RUBY)


def language_of(path: str) -> Language | None:
    """The language of a file that may hold tests. None for any other file."""
    if re.search(r"(^|/)(node_modules|vendor|site-packages)/", path):
        return None
    for language in LANGUAGES:
        if re.search(language.suffix, path) and re.search(language.test_path, path):
            return language
    return None
