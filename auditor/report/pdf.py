"""Prints HTML as PDF/A with WeasyPrint, without reading any file or URL that a page names."""

import contextlib
import gc
import io
import logging
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from auditor.errors import InputError

log = logging.getLogger("auditor")

NO_PANGO = (
    "PDF reports need the Pango library, which is missing, so only JSON and HTML will be written. "
    "Install it with `apt install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0` (Debian, "
    "Ubuntu), `dnf install pango` (Fedora) or `brew install pango` (macOS); for Windows, see "
    "WeasyPrint's installation guide. Then `auditor render DIR` adds the PDF report."
)
# Pango crashes if there is no font at all, so these are always supplied. matplotlib ships them.
FONTS = [
    ("Report Sans", "normal", "DejaVuSans"),
    ("Report Sans", "bold", "DejaVuSans-Bold"),
    ("Report Serif", "normal", "DejaVuSerif"),
    ("Report Mono", "normal", "DejaVuSansMono"),
]
# Characters beyond Latin-1 that those fonts are known to have.
ALWAYS_DRAWN = set("\N{MINUS SIGN}\N{EN DASH}“”’▲✓◆○■…")


@cache
def available() -> bool:
    """Return whether PDFs can be made on this system, and warn once if they cannot."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints a banner as it fails
            import weasyprint  # noqa: F401
    except (OSError, ImportError):
        log.warning(NO_PANGO)
        return False
    return True


class Printer:
    """Converts pages to PDF. It loads the fonts once, so reuse it for several pages."""

    def __init__(self) -> None:
        from weasyprint import CSS
        from weasyprint.text.fonts import FontConfiguration
        from weasyprint.urls import URLFetcher

        self._fetcher = URLFetcher(
            allowed_protocols={"data"}, allow_redirects=False, fail_on_errors=True
        )
        self._fonts = FontConfiguration()
        # Only this stylesheet, which is our own, may name files.
        files = URLFetcher(allowed_protocols={"file"}, allow_redirects=False, fail_on_errors=True)
        self._faces = CSS(string=_font_faces(), font_config=self._fonts, url_fetcher=files)

    def print(self, page: str, attachments: dict[str, bytes] | None = None) -> bytes:
        """Return a page as PDF/A, with the attachments embedded under their names."""
        # A character with no glyph would print as a box, and two groups could look the same.
        unusual = sorted({c for c in page if c > "\xff"} - ALWAYS_DRAWN)
        if unusual and (missing := self._without_glyphs(unusual)):
            log.warning(
                f"No installed font has {''.join(missing[:20])}, so the PDF prints code points "
                "such as [U+AC00] instead. Install the Noto fonts, then `auditor render DIR`."
            )
            page = page.translate({ord(c): f"[U+{ord(c):04X}]" for c in missing})
        return self._write(_without_dead_links(page), attachments or {})[0]

    def _without_glyphs(self, characters: list[str]) -> list[str]:
        """Return the characters that no font has, by printing them and reading the warnings."""
        sample = f"""<html lang=en style="font-family: 'Report Sans'">{" ".join(characters)}"""
        codes = re.findall(r"\.notdef.*\(U\+([0-9A-F]+)\)", "\n".join(self._write(sample, {})[1]))
        return sorted({chr(int(code, 16)) for code in codes})

    def _write(self, page: str, attachments: dict[str, bytes]) -> tuple[bytes, list[str]]:
        """Return the PDF, and the messages that WeasyPrint logged while making it."""
        from weasyprint import HTML, Attachment
        from weasyprint.urls import FatalURLFetchingError

        attached = [
            Attachment(
                file_obj=io.BytesIO(data),
                name=name,
                description="The record behind this report",
                relationship="Data",
            )
            for name, data in attachments.items()
        ]
        with _captured_log() as records, _collector_paused():
            try:
                pdf = HTML(string=page, url_fetcher=self._fetcher).write_pdf(
                    stylesheets=[self._faces],
                    font_config=self._fonts,
                    attachments=attached,
                    pdf_variant="pdf/a-3a",
                )
            except FatalURLFetchingError as error:
                raise InputError(f"A template may only embed data: URLs. {error}") from None
        # A broken picture is only logged, and the PDF would come out without it.
        if errors := [r.getMessage() for r in records if r.levelno >= logging.ERROR]:
            raise InputError(f"The PDF could not be made whole: {errors[0]:.300}")
        return pdf, [record.getMessage() for record in records]


def _without_dead_links(page: str) -> str:
    """Unlink whatever points to a missing anchor, which WeasyPrint treats as an error.

    A user's template may replace a section without the anchors that other sections link to.
    """
    anchors = set(re.findall(r"""\b(?:id|name)=["']?([^"'\s>]+)""", page))
    return re.sub(r'<a href="#([^"]+)"', lambda link: link[0] if link[1] in anchors else "<a", page)


def _font_faces() -> str:
    """Return CSS that loads `FONTS` from their files."""
    spec = find_spec("matplotlib")  # found, not imported, which would take half a second
    assert spec is not None
    folder = Path(str(spec.origin)).parent / "mpl-data" / "fonts" / "ttf"
    return "".join(
        f"@font-face {{font-family: '{family}'; font-weight: {weight}; "
        f'src: url("{folder.as_uri()}/{name}.ttf")}}'
        for family, weight, name in FONTS
    )


@contextlib.contextmanager
def _captured_log() -> Iterator[list[logging.LogRecord]]:
    """Collect WeasyPrint's log records in a list, in place of printing them."""
    records: list[logging.LogRecord] = []
    logger = logging.getLogger("weasyprint")

    def capture(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.addFilter(capture)
    try:
        yield records
    finally:
        logger.removeFilter(capture)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would search the growing layout over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
