"""A tokenizer and a precedence-climbing parser, configured by a `Grammar`.

Formulas, hypotheses and Mplus expressions are all parsed here. No text is executed as code.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from growthmix.formula.tree import NAME_PATTERN, Node, NodeKind, Span
from growthmix.support import limits
from growthmix.support.errors import FormulaError

_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    | (?P<name>{NAME_PATTERN})
    | (?P<quoted>`(?:[^`\\]|\\.)+`)
    | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>\*\*|\|\||[<>=!/]=|%in%|%/%|%%|[-+*/^:~|&!<>=,;()\[\]{{}}])
    | (?P<invalid>\S)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"""\\([\\`'"])""")

# Operator precedences, as in R. A larger number binds more tightly.
ARITHMETIC = {"+": 6, "-": 6, "*": 7, "/": 7, "^": 11}
COMPARISONS = dict.fromkeys(["==", "!=", "<", ">", "<=", ">="], 5)
CONNECTIVES = {"|": 2, "&": 3}
SIGNS = {"+": 10, "-": 10}


@dataclass(frozen=True)
class Grammar:
    """The operators of one expression language.

    Attributes
    ----------
    infix, prefix : mapping
        The precedence of each binary and unary operator. ``^`` is right-associative.
    aliases : mapping
        The operator for each alternative spelling, such as ``"EQ"``, in upper case.
    operand_description : str
        What an operand can be, for error messages.
    invalid_character_hint : str
        The remedy for a character that starts no token.
    max_tree_depth : int
        The limit on the depth of the syntax tree, which each operator in a chain increases.
    """

    infix: Mapping[str, int]
    prefix: Mapping[str, int]
    aliases: Mapping[str, str]
    operand_description: str
    invalid_character_hint: str = "Remove it."
    max_tree_depth: int = 200


class Token(NamedTuple):
    kind: str  # a group name of _TOKEN, the symbol itself, or "end"
    text: str
    span: Span

    def parse_number(self) -> float:
        value = float(self.text.removesuffix("L"))
        if not math.isfinite(value):
            raise self.span.create_error("This number is too large.")
        return value


def check_depth(depth: int, span: Span, max_depth: int = limits.FORMULA_NESTING) -> None:
    if depth > max_depth:
        raise span.create_error(f"The expression is nested more than {max_depth} levels deep. Simplify it.")


class ExpressionParser:
    """Parses ``source`` into `Node` trees. In each method, ``depth`` is the recursion depth.

    A language with its own names overrides `scan_token` or `parse_name`.
    """

    def __init__(self, source: str, grammar: Grammar) -> None:
        self.source, self.grammar, self.tokens = source, grammar, list[Token]()
        position = 0
        while match := _TOKEN.search(source, position):
            self.tokens.append(self.scan_token(match))
            position = self.tokens[-1].span.stop
        self.tokens += [Token("end", "", Span(source, len(source), len(source)))] * 2
        self.index = 0

    def scan_token(self, match: re.Match[str]) -> Token:
        """The token that starts where ``match`` does."""
        kind, text, span = str(match.lastgroup), match.group(), Span(self.source, *match.span())
        if kind == "invalid":
            raise span.create_error(
                f"This {text} is never closed, or encloses no name."
                if text in "`'\""
                else f"The character {text!r} is not valid here. {self.grammar.invalid_character_hint}"
            )
        if kind == "symbol" or text.upper() in self.grammar.aliases:
            kind = text = self.grammar.aliases.get(text.upper(), text)
        elif kind in ("quoted", "string"):
            text = _ESCAPE.sub(r"\1", text[1:-1])
        return Token(kind, text, span)

    @property
    def current(self) -> Token:
        return self.tokens[self.index]

    def pop_token(self) -> Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def accept_token(self, *kinds: str) -> Token | None:
        """Consume and return the current token if it is of one of the ``kinds``."""
        return self.pop_token() if self.current.kind in kinds else None

    def expect_token(self, kind: str, expected: str) -> Token:
        if self.current.kind != kind:
            raise self.create_error(expected)
        return self.pop_token()

    def create_error(self, expected: str) -> FormulaError:
        actual = "the end of the text" if self.current.kind == "end" else repr(self.current.text[:40])
        return self.current.span.create_error(f"Expected {expected}, but found {actual}.")

    def extend_span(self, first: Span) -> Span:
        """The span from the start of ``first`` to the end of the last consumed token."""
        return Span(self.source, first.start, self.tokens[self.index - 1].span.stop)

    def parse_expression(self, min_precedence: int = 0, depth: int = 0) -> Node:
        """The longest expression whose operators have a precedence above ``min_precedence``."""
        check_depth(depth, self.current.span)
        left = self._parse_operand(depth)
        while (precedence := self.grammar.infix.get(self.current.kind, 0)) > min_precedence:
            if self.current.kind in SIGNS:
                left = self._parse_sum(left, precedence, depth)
            else:
                operator = self.pop_token().kind
                right = self.parse_expression(precedence - (operator == "^"), depth + 1)
                left = self._create_node("operator", operator, left.span, [left, right])
        return left

    def parse_name(self, token: Token) -> Node:
        """The node for a name that is not a function call."""
        return Node("name", token.text, token.span)

    def parse_argument(self, keyword: str, depth: int) -> Node:
        """The value of one argument of a call. ``keyword`` is empty for a positional one."""
        return self.parse_expression(0, depth + 1)

    def _create_node(
        self, kind: NodeKind, value: str, first: Span, args: list[Node], keys: tuple[str, ...] = ()
    ) -> Node:
        node = Node(kind, value, self.extend_span(first), tuple(args), keys)
        check_depth(node.depth, node.span, self.grammar.max_tree_depth)
        return node

    def _parse_sum(self, first: Node, precedence: int, depth: int) -> Node:
        """A sum is one node with many arguments, so that its depth does not grow with its length."""
        args, signs = [first], ["+"]
        while sign := self.accept_token(*SIGNS):
            signs.append(sign.kind)
            args.append(self.parse_expression(precedence, depth + 1))
        return self._create_node("sum", "+", first.span, args, tuple(signs))

    def _parse_operand(self, depth: int) -> Node:
        if token := self.accept_token(*self.grammar.prefix):
            operand = self.parse_expression(self.grammar.prefix[token.kind], depth + 1)
            return self._create_node("operator", token.kind, token.span, [operand])
        if token := self.accept_token("("):
            inner = self.parse_expression(0, depth + 1)
            self.expect_token(")", "a closing bracket")
            return self._create_node("group", "(", token.span, [inner])
        if token := self.accept_token("number", "string"):
            return Node("literal", token.parse_number() if token.kind == "number" else token.text, token.span)
        if token := self.accept_token("name", "quoted"):
            return self._parse_call(token, depth) if self.accept_token("(") else self.parse_name(token)
        raise self.create_error(self.grammar.operand_description)

    def _parse_call(self, function: Token, depth: int) -> Node:
        args, keywords = list[Node](), list[str]()
        while not self.accept_token(")"):
            if args:
                self.expect_token(",", "a comma or a closing bracket")
            has_keyword = self.current.kind == "name" and self.tokens[self.index + 1].kind == "="
            keywords.append(self.current.text if has_keyword else "")
            self.index += 2 * has_keyword
            args.append(self.parse_argument(keywords[-1], depth))
        return self._create_node("call", function.text, function.span, args, tuple(keywords))
