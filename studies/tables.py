"""A study's result as a table, and its place in the evaluation page."""

from pathlib import Path

import pandas as pd

from ptxscope.report import markdown
from ptxscope.report.document import Table
from ptxscope.support.files import write_atomically

PAGE = Path(__file__).parents[1] / "docs" / "evaluation.md"


def markdown_table(frame: pd.DataFrame, digits: int = 1) -> str:
    rows = [
        [f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in frame.itertuples(index=False)
    ]
    left = next((n for n, kind in enumerate(frame.dtypes) if kind.kind in "if"), frame.shape[1])
    return markdown.render([Table(rows, list(frame.columns), left)], limit=None)


def publish(name: str, text: str, page: Path = PAGE) -> None:
    """Replaces what the page has between `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->\n"
    before, rest = page.read_text().split(start)
    _, after = rest.split(end)
    write_atomically(page, f"{before}{start}{text.strip()}\n{end}{after}".encode())
