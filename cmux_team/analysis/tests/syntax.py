"""Parses source code with tree-sitter, which gives a tree even for code that has errors."""

import time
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
