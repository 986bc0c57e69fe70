"""Writes an experiment's table as CSV, Markdown and LaTeX, or the CSV file behind its figure."""

import logging
import re
from dataclasses import replace

import pandas as pd
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder
from tabulate import tabulate

from circles.experiments.grids import COMPARING, view_of
from circles.experiments.results import Results
from circles.pipeline.artifacts import results_folder
from circles.reporting import decision_page, error_analysis, long_tables, result_files, wide_table
from circles.reporting.long_tables import to_csv
from circles.reporting.markdown import escaped, plain_table
from circles.reporting.privacy import Privacy, public_notes
from circles.reporting.selection_table import SelectionTable
from circles.reporting.wide_table import Table, TableCell

log = logging.getLogger("circles")

# In points, for a two-column article at 10 pt: the width of a column and of the whole text.
COLUMN, PAGE = 229, 469
# In points, for each font size: the width of a digit, and the margins of a table's column.
FONT_SIZES = {r"\small": (4.7, 10), r"\footnotesize": (4.3, 6)}

LATEX_MARKS = {"": "", "†": r"\rlap{$^\dagger$}", "‡": r"\rlap{$^\ddagger$}"}

# pylatexenc has macros for more characters, but pdflatex needs further packages for many of them.
_NEEDS_NO_PACKAGE = re.compile(r"[ -~À-ÏÑ-ÖÙ-Ýß-ïñ-öù-ý\u03b1-\u03c9†‡±\xd7\u2013]")
_OVERRIDES = {
    ord("["): "{[}",  # after a line break, [ and * would be read as part of that command
    ord("*"): "{*}",
    ord("|"): r"\textbar",  # LaTeX's default font prints | as a dash
}
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, _OVERRIDES), "defaults"],
    replacement_latex_protection="braces-after-macro",
)


def write_table(results: Results) -> None:
    spec, layout = results.spec, view_of(results.spec)
    if spec.why_empty:
        log.warning("%s does not apply: %s.", spec.name, spec.why_empty)
    files: dict[str, str | pd.DataFrame]
    if layout.table:
        long, tests = long_tables.long(results.rows, layout), long_tables.tests(results)
        table = _without_private_text(wide_table.build(results, layout.table, long, tests), results)
        files = {
            **{suffix: analyse(results) for suffix, analyse in error_analysis.FILES.items()},
            ".long.csv": long,
            ".tests.csv": long_tables.averages_as_columns(tests),
            ".md": markdown(table),
            ".tex": latex(table),
            ".csv": long_tables.with_tests(results, layout) if layout.long_csv else table.wide,
        }
        if layout.decides:
            advice = decision_page.advice_of(results)
            files[".decision.txt"] = Privacy().text(decision_page.text(results, advice))
            if spec.name not in COMPARING:  # The paper's table goes into papers as it is.
                files[".md"] = markdown(replace(table, summary=Privacy().texts(decision_page.headlines(advice))))
            files[".decision.csv"] = decision_page.frame(results, advice)
    elif layout.of_selections:
        selections = SelectionTable(results)
        table = _without_private_text(selections.build(), results)
        files = {".tests.csv": selections.tests, ".md": markdown(table), ".tex": latex(table), ".csv": selections.long}
    elif layout.page:
        files = {".md": Privacy().text(layout.page(results))}
    else:
        files = {".csv": layout.listing(results) if layout.listing else long_tables.with_tests(results, layout)}
    for suffix, content in files.items():
        text = content if isinstance(content, str) else to_csv(long_tables.with_oracles_marked(content, results))
        result_files.write_text(results_folder() / f"{spec.name}{suffix}", text)


def _without_private_text(table: Table, results: Results) -> Table:
    """Filters the notes, because users paste the Markdown and LaTeX into papers."""
    privacy, one_per_dataset = Privacy(), {result.dataset: result for result in results.rows}.values()
    data_notes = public_notes(
        table.data_notes, set[str]().union(*map(error_analysis.private_columns_of, one_per_dataset))
    )
    return replace(table, notes=privacy.texts(table.notes), data_notes=privacy.texts(data_notes))


def markdown(table: Table) -> str:
    def shown(cell: TableCell) -> str:
        text = f"**{cell.text}**" if cell.best else escaped(cell.text)
        return f"{text} {cell.spread}".rstrip() + cell.mark

    lines = [f"### {escaped(table.title)}", ""]
    if table.rows:
        headings = table.flat_headings or [f"{group} {name}" for group, names in table.groups for name in names]
        header = [*table.keys, *headings]
        aligned = ["left"] * len(table.keys) + ["right"] * (len(header) - len(table.keys))
        rows = [list(map(shown, row)) for row in table.rows]
        lines += [tabulate(rows, list(map(escaped, header)), "pipe", disable_numparse=True, colalign=aligned), ""]
    lines += [f"- {escaped(note)}" for note in (*table.summary, *table.legend, *table.notes, *table.data_notes)]
    for title, frame in table.by_shortcut:
        lines += ["", f"#### {escaped(title)}", "", plain_table(list(frame), frame.to_numpy().tolist())]
    return "\n".join([*lines, ""])


def _escaped(text: str) -> str:
    def escape(character: str) -> str:
        if _NEEDS_NO_PACKAGE.match(character):
            return str(_LATEX.unicode_to_latex(character))
        code = rf"\textless{{}}U+{ord(character):04X}\textgreater{{}}"
        # Another script would stop pdflatex. XeLaTeX and LuaLaTeX, which have \Umathcode, get the character.
        return rf"\ifdefined\Umathcode {character}\else{code}\fi{{}}" if character.isprintable() else code

    return "".join(map(escape, " ".join(text.split())))


def _cell(cell: TableCell) -> str:
    text = rf"\textbf{{{cell.text}}}" if cell.best else _escaped(cell.text)
    spread = rf"\,{{\scriptsize {_escaped(cell.spread.replace(' ', ''))}}}" if cell.spread else ""
    return text + spread + LATEX_MARKS[cell.mark]


def _width(table: Table, size: str) -> float:
    """Estimates the table's width in points, and errs on the wide side."""
    digit, margins = FONT_SIZES[size]

    def needed(index: int, heading: str) -> float:
        letters = 1.25 if index < len(table.keys) else 1.0  # capitals are wider than digits
        cells = (letters * len(row[index].text) + 0.95 * len(row[index].spread) for row in table.rows)
        return digit * max(1.25 * len(heading), *cells) + margins

    headings = [*table.keys, *(name for _, names in table.groups for name in names)]
    widths = iter([needed(*pair) for pair in enumerate(headings)])
    keys = sum(next(widths) for _ in table.keys)
    return keys + sum(
        max(sum(next(widths) for _ in names), 1.25 * digit * len(group) + margins) for group, names in table.groups
    )


def _tabular(table: Table) -> list[str]:
    upper, lower, rules = [""] * len(table.keys), list(map(_escaped, table.keys)), []
    for group, names in table.groups:
        upper.append(rf"\multicolumn{{{len(names)}}}{{c}}{{{_escaped(group)}}}")
        rules.append(rf"\cmidrule(lr){{{len(lower) + 1}-{len(lower) + len(names)}}}")
        lower += (rf"\multicolumn{{1}}{{c}}{{{_escaped(name)}}}" for name in names)
    lines = []
    for row in table.rows:
        lines += [r"\midrule"] if row[0].text else []
        lines.append(" & ".join(map(_cell, row)) + r" \\")
    return [
        rf"\begin{{tabular}}{{{'l' * len(table.keys)}{'r' * (len(lower) - len(table.keys))}}}",
        r"\toprule",
        " & ".join(upper) + r" \\",
        " ".join(rules),
        " & ".join(lower) + r" \\",
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]


def latex(table: Table) -> str:
    """The table takes one column of the article if it fits there, and otherwise both."""
    environment, packages, grid = "table", "booktabs", []
    if table.rows:
        fitting = ((width, size) for width in (COLUMN, PAGE) for size in FONT_SIZES if _width(table, size) <= width)
        width, size = next(fitting, (None, r"\footnotesize"))
        environment, grid = "table" if width == COLUMN else "table*", _tabular(table)
        if not width:
            packages += "}, and to shrink to the page's width \\usepackage{graphicx"
            shrunk = (
                r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
            )
            grid = [r"\sbox0{%", *grid[:-1], grid[-1] + "}%", shrunk]
        grid.insert(0, rf"{size}\setlength{{\tabcolsep}}{{{FONT_SIZES[size][1] // 2}pt}}")
    notes = [*table.summary, *table.notes, *table.data_notes]
    return "\n".join(
        [
            rf"% Needs \usepackage{{{packages}}}.",
            rf"\begin{{{environment}}}",
            r"\centering",
            rf"\caption{{{_escaped(' '.join([f'{table.caption}.', *table.legend]))}}}",
            rf"\label{{tab:{table.name}}}",
            r"\smallskip",
            *grid,
            *(
                [r"\par\smallskip\raggedright\footnotesize", *(rf"{_escaped(note)}\par" for note in notes)]
                if notes
                else []
            ),
            rf"\end{{{environment}}}",
            "",
        ]
    )
