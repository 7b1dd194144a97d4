"""What makes printing quick leaves the pages whole, and the caller's process as it was."""

import gc
import io
import subprocess
import sys

import pytest

from auditor.errors import InputError
from auditor.report.pages import environment
from auditor.report.pdf import Printer

HEADER = {"presentation": {"paper": "A4"}, "created": {"date": lambda: "today"}}


def printed_words(body):
    """Print a page with the report's styles. Return each run of text and how far down it is."""
    import pypdf

    styles = "".join(
        environment().get_template(name).render(header=HEADER, record_sha256="")
        for name in ("report.css", "print.css")
    )
    page = f"<html lang=en><style>{styles}</style>{body}"
    [sheet] = pypdf.PdfReader(io.BytesIO(Printer().print(page))).pages
    runs = []
    sheet.extract_text(visitor_text=lambda text, _, matrix, *__: runs.append((text, matrix[5])))
    return [(text.strip(), y) for text, y in runs if text.strip()]


def test_the_first_section_starts_below_the_longer_list_of_the_contents(pdf):
    lists = f"<ul><li>Left</ul><ul>{'<li>Right' * 8}<li>Last</ul>"
    runs = dict(printed_words(f'<nav><div class="lists">{lists}</div></nav><h2>Section</h2>'))
    assert runs["Section"] > runs["Last"]


def test_a_band_breaks_a_word_that_is_wider_than_the_page(pdf):
    band = f'<tr class="band"><th colspan="2">{"W" * 200}</th></tr>'
    runs = printed_words(f'<table class="data">{band}<tr><td>a<td>b</table>')
    lines = [text for text, _ in runs if "W" in text]
    assert sum(map(len, lines)) == 200
    assert len(lines) >= 3


def test_a_failed_print_leaves_the_garbage_collector_running(pdf):
    with pytest.raises(InputError):
        Printer().print('<html lang=en><img alt="" src="data:image/png;base64,AAAA">')
    assert gc.isenabled()


@pytest.mark.slow
def test_rendering_does_not_load_scipys_functions():
    code = "import sys, auditor.monitoring.rendering; sys.exit('scipy.special' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
