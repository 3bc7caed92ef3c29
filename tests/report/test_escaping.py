import csv
import json

from markdown_it import MarkdownIt

from ptxscope.report import checks, data, markdown, text
from ptxscope.report.document import (
    Conclusion,
    Folded,
    Heading,
    Listing,
    Paragraph,
    Site,
    Span,
    Table,
)
from ptxscope.results import Check, Violation

NASTY = "<script>x</script> a|b ``` `<i>` [l](http://x) *e* \x1b[31m\n# h"
BLOCKS = [
    Conclusion(Span("failed"), NASTY, NASTY),
    Heading(NASTY, NASTY),
    Paragraph(NASTY),
    Table([[NASTY, Span(NASTY, is_code=True)]], ["a", "b"]),
    Site(NASTY, NASTY, [(Span("kind"), NASTY)]),
    Listing([Span(NASTY)]),
]


def test_markdown_keeps_text_as_text():
    html = MarkdownIt("commonmark").enable("table").render(markdown.render(BLOCKS))
    assert not any(tag in html for tag in ("<script", "<i>", "<a ", "<em>", "<h1>"))
    assert html.count("&lt;script&gt;x&lt;/script&gt; a|b") == 11
    assert html.count("<td") == 2


def test_terminal_text_holds_no_escapes():
    assert "\x1b" not in text.render(BLOCKS)


def test_markdown_fits_a_comment():
    many = [Paragraph("x" * 100)] * 1000
    rendered = markdown.render(
        [Conclusion(Span("failed"), "*" * 70_000), *many, Folded("more", many)]
    )
    assert len(rendered) < 65_536 and "does not fit" in rendered and "failed" in rendered[:10]
    rendered = markdown.render([Folded("more", many)])
    assert len(rendered) < 65_536 and rendered.endswith("</details>\n")


def test_backticks_in_a_waivers_reason_stay_backticks():
    reason = "see `this` and ``that``"
    waived = Violation(rule="fp64", state="waived", message="m", waiver=reason)
    result = Check(
        outcome="failed", against="main", violations=(waived,), unused_waivers=(reason,), kernels=()
    )
    html = MarkdownIt().render(markdown.render(checks.of_check(result)))
    assert html.count(reason) == 2 and "<code>" not in html


def test_data_and_annotations_do_not_drive_the_terminal():
    controls = "\x1b\x9b\r\u202e"
    failed = Violation(rule="fp64", state="fail", message=controls, path=controls, line=1)
    table = data.to_csv([{controls: controls, "=key": "two\nlines"}])
    annotations = checks.annotations(
        Check(outcome="failed", against="main", violations=(failed,), kernels=())
    )
    assert not set(controls) & set(table + data.to_json(controls) + annotations)
    assert json.loads(data.to_json(controls)) == controls
    shown = ascii(controls)[1:-1]
    assert list(csv.reader(table.splitlines(True))) == [[shown, "'=key"], [shown, "two\nlines"]]
