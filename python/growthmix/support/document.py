"""A document of headings, sentences and tables, shown as text or as HTML."""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

LINE_WIDTH = 100


@dataclass(frozen=True)
class TextTable:
    """Formatted cells. The first ``label_count`` columns are left-aligned, and the rest right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_count: int = 1

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[str]], label_count: int = 1) -> TextTable:
        """Build a table from a mapping of headings to formatted cells."""
        return cls(list(columns), list(zip(*columns.values(), strict=True)), label_count)

    def format_text(self) -> str:
        lines = [[" ".join(cell.splitlines()) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            " "
            + "  ".join(
                cell.ljust(width) if j < self.label_count else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )

    def format_html(self) -> str:
        def format_row(cells: Sequence[str], tag: str) -> str:
            alignments = ["left" if j < self.label_count else "right" for j in range(len(cells))]
            return "".join(
                f'<{tag} style="text-align:{alignment}">{html.escape(cell.strip())}</{tag}>'
                for cell, alignment in zip(cells, alignments, strict=True)
            )

        body = "".join(f"<tr>{format_row(row, 'td')}</tr>" for row in self.rows)
        return f"<table><thead><tr>{format_row(self.header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True)
class Section:
    """A heading, which may be empty, over sentences and tables."""

    heading: str
    parts: Sequence[str | TextTable]

    def format_text(self) -> str:
        parts = [
            textwrap.fill(p, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            if isinstance(p, str)
            else p.format_text()
            for p in self.parts
        ]
        return "\n".join([f"{self.heading}:"] * bool(self.heading) + parts)

    def format_html(self) -> str:
        parts = [f"<p>{html.escape(p)}</p>" if isinstance(p, str) else p.format_html() for p in self.parts]
        return f"<h4>{html.escape(self.heading)}</h4>" * bool(self.heading) + "".join(parts)


@dataclass(frozen=True, repr=False)
class Document:
    """Prints as text, and displays as HTML in a notebook."""

    sections: Sequence[Section]

    def __repr__(self) -> str:
        return "\n\n".join(section.format_text() for section in self.sections if section.parts)

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        body = "".join(section.format_html() for section in self.sections if section.parts)
        return f'<div class="growthmix tex2jax_ignore mathjax_ignore">{body}</div>'


def build_warning_section(warnings: Iterable[Warning], heading: str = "Warnings") -> Section:
    return Section(heading, [f"- {warning}" for warning in warnings])


def format_significant(values: Iterable[float], digits: int = 4) -> list[str]:
    """Format a column with common decimals, enough for ``digits`` significant ones; blank for NaN."""
    values = list(values)
    magnitudes = [abs(value) for value in values if math.isfinite(value) and value]
    decimals = max(0, digits - 1 - math.floor(math.log10(min(magnitudes)))) if magnitudes else 0
    integer_digits = math.floor(math.log10(max(magnitudes))) + 1 if magnitudes else 1
    decimals = min(decimals, max(digits + 1, digits - integer_digits + 2))
    if integer_digits > 9 or decimals > 9 or any(magnitude < 10.0**-decimals * 5 for magnitude in magnitudes):
        return ["" if math.isnan(value) else f"{value:.{digits - 1}e}" for value in values]
    return format_fixed(values, decimals)


def format_fixed(values: Iterable[float], decimals: int) -> list[str]:
    """Format numbers with ``decimals`` decimals; blank for NaN."""
    return ["" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]


def format_p_values(values: Iterable[float]) -> list[str]:
    return ["" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" for p in values]


def format_chi_square(statistic: float, df: int, p: float) -> str:
    return f"Chi-square = {statistic:.3f} on {df} df, {format_p_value(p)}"


def format_p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
