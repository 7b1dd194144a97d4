"""Reading rendered pages, and text that must not break them."""

import html
import re
import shutil

import pytest

from auditor.report.pages import AuditPages

HOSTILE = ["<b>x</b> $x$", "=1+1", "../한국 |*a*", '"><img src=file:///etc/hostname>']


def text_of(page):
    page = re.sub(r"(?s)<(style|script).*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def report(record):
    return text_of(AuditPages(record).render("report.html", annex=None, record_sha256="0" * 64))


def program(name):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    return name
