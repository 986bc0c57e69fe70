"""A table as Markdown, which is also what the terminal shows, and as LaTeX."""

import re

from circles.reporting.tables import Table, TableCell

_LATEX = {
    **{mark: f"\\{mark}" for mark in "_%&#${}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, it would start that command's option
    "*": "{*}",
    "†": r"\dag{}",
}


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\|*<\[$&~`]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    def shown(cell: TableCell) -> str:
        return (f"**{cell.text}**" if cell.best else escaped(cell.text)) + ("†" if cell.significant else "")

    grid = [list(map(escaped, table.header)), *([shown(cell) for cell in row] for row in table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width if at < table.keys else "-" * (width - 1) + ":" for at, width in enumerate(widths)])
    lines = [
        "| "
        + " | ".join((str.ljust if at < table.keys else str.rjust)(text, widths[at]) for at, text in enumerate(row))
        + " |"
        for row in grid
    ]
    notes = [f"- {escaped(note)}" for note in table.notes]
    return "\n".join([f"### {escaped(table.title)}", "", *([*lines, ""] if table.rows else []), *notes, ""])


def latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def shown(cell: TableCell) -> str:
        return (rf"\textbf{{{cell.text}}}" if cell.best else escaped(cell.text)) + (
            r"$^\dagger$" if cell.significant else ""
        )

    lines = []
    for at, row in enumerate(table.rows):
        if not at or row[0] != table.rows[at - 1][0]:
            lines.append(r"\midrule")
        lines.append(" & ".join(map(shown, row)) + r" \\")
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(' '.join([f'{table.title}.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{{'l' * table.keys}{'r' * (len(table.header) - table.keys)}}}",
            r"\toprule",
            " & ".join(map(escaped, table.header)) + r" \\",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
