"""The grammar of formulas, with R's operator precedence, and of the literal options that follow them."""

from typing import Any, NamedTuple, override

from growthmix.formula.parser import (
    ARITHMETIC,
    COMPARISONS,
    CONNECTIVES,
    SIGNS,
    ExpressionParser,
    Grammar,
    Token,
    check_depth,
)
from growthmix.formula.tree import BOOLEAN_LITERALS, Node, Span
from growthmix.support import limits
from growthmix.support.errors import FormulaError

_GRAMMAR = Grammar(
    infix=ARITHMETIC | COMPARISONS | CONNECTIVES | {"~": 1, "||": 2, "%in%": 8, "%%": 8, "%/%": 8, ":": 9},
    prefix=SIGNS | {"~": 1, "!": 4},
    aliases={"**": "^"},
    operand_description="a column, a number or a function",
    invalid_character_hint="Put text in straight quotes, and an unusual column name in `backticks`.",
    max_tree_depth=limits.FORMULA_NESTING,
)
_OPTION_KEYWORDS = {**BOOLEAN_LITERALS, "T": True, "F": False, "None": None, "NULL": None}


class InlineOption(NamedTuple):
    """An option in the text of a formula."""

    name: str
    value: Any
    span: Span


def parse_formula_text(
    source: str, constants: frozenset[str] = frozenset(), max_length: int = limits.FORMULA_LENGTH
) -> tuple[Node, list[InlineOption]]:
    """Parse a formula into its syntax tree and its options. The names in ``constants`` are not columns."""
    if len(source) > max_length:
        raise FormulaError(
            f"The formula has {len(source):,} characters; the limit is {max_length:,}. "
            "Pass long options as keywords."
        )
    parser = _FormulaParser(source, constants)
    tree, options = parser.parse_expression(), []
    while parser.accept_token(",") and parser.current.kind != "end":
        options.append(parser.parse_option())
    parser.expect_token("end", "an operator such as +, or a comma before an option")
    return tree, options


class _FormulaParser(ExpressionParser):
    def __init__(self, source: str, constants: frozenset[str]) -> None:
        super().__init__(source, _GRAMMAR)
        self.constants = constants

    @override
    def parse_name(self, token: Token) -> Node:
        if token.kind == "name" and token.text in BOOLEAN_LITERALS:
            return Node("literal", BOOLEAN_LITERALS[token.text], token.span)
        if token.kind == "name" and token.text == ".":
            raise token.span.create_error(
                "A dot cannot stand for other terms here. List the terms explicitly."
            )
        return Node("constant" if token.text in self.constants else "name", token.text, token.span)

    @override
    def parse_argument(self, keyword: str, depth: int) -> Node:
        """T and F are never columns as the value of a boolean keyword argument."""
        node = super().parse_argument(keyword, depth)
        is_boolean = keyword in ("raw", "intercept", "center", "scale") and node.text in ("T", "F")
        return Node("literal", node.text == "T", node.span) if is_boolean else node

    def parse_option(self) -> InlineOption:
        name = self.expect_token("name", "an option, such as var='free'")
        self.expect_token("=", f"= and a value after the option {name.text[:40]!r}")
        return InlineOption(name.text, self._parse_literal(0), self.extend_span(name.span))

    def _parse_literal(self, depth: int) -> Any:
        """A string, number, boolean, list or dict as in Python, or R's ``c(...)``."""
        check_depth(depth, self.current.span)
        if token := self.accept_token("string"):
            return token.text
        if (sign := self.accept_token(*SIGNS)) or self.current.kind == "number":
            token = self.expect_token("number", "a number")
            number = (
                int(token.text) if token.text.isdigit() and len(token.text) < 30 else token.parse_number()
            )
            return -number if sign and sign.kind == "-" else number
        if self.current.kind == "name" and self.current.text in _OPTION_KEYWORDS:
            return _OPTION_KEYWORDS[self.pop_token().text]
        if (
            self.current.kind == "name"
            and self.current.text == "c"
            and self.tokens[self.index + 1].kind == "("
        ):
            self.pop_token()
        if token := self.accept_token("[", "(", "{"):
            return self._parse_collection({"[": "]", "(": ")", "{": "}"}[token.kind], depth + 1)
        raise self.create_error("a value, with text in quotes as in var='free'")

    def _parse_collection(self, closing_bracket: str, depth: int) -> list[Any] | dict[str, Any]:
        items, entries = list[Any](), dict[str, Any]()
        while not self.accept_token(closing_bracket):
            if closing_bracket == "}":
                key = self.expect_token("string", "a name in quotes")
                if key.text in entries:
                    raise key.span.create_error(f"{key.text!r} is given twice. Keep one.")
                self.expect_token(":", "a colon")
                entries[key.text] = self._parse_literal(depth)
            else:
                items.append(self._parse_literal(depth))
            if self.current.kind != closing_bracket:
                self.expect_token(",", f"a comma or {closing_bracket}")
        return entries if closing_bracket == "}" else items
