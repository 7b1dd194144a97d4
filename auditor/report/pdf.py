"""HTML to PDF/A, through WeasyPrint, reading no file and no URL that a page names."""

import base64
import contextlib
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
# With no font at all Pango crashes, so these come along. matplotlib ships them.
FONTS = [
    ("Report Sans", "normal", "DejaVuSans"),
    ("Report Sans", "bold", "DejaVuSans-Bold"),
    ("Report Serif", "normal", "DejaVuSerif"),
    ("Report Mono", "normal", "DejaVuSansMono"),
]
ALWAYS_DRAWN = set("\N{MINUS SIGN}\N{EN DASH}“”’▲✓◆○■…")


@cache
def available() -> bool:
    """Whether PDFs can be made here. If not, it says so once."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints a banner as it fails
            import weasyprint  # noqa: F401
    except (OSError, ImportError):
        log.warning(NO_PANGO)
        return False
    return True


class Printer:
    def __init__(self) -> None:
        from weasyprint import CSS
        from weasyprint.text.fonts import FontConfiguration
        from weasyprint.urls import URLFetcher

        self._fetcher = URLFetcher(
            allowed_protocols={"data"}, allow_redirects=False, fail_on_errors=True
        )
        self._fonts = FontConfiguration()
        self._faces = CSS(string=_font_faces(), font_config=self._fonts, url_fetcher=self._fetcher)

    def print(self, page: str, attachments: dict[str, bytes] | None = None) -> bytes:
        # A character with no glyph would print as a box, and two groups could look the same.
        unusual = sorted({c for c in page if c > "\xff"} - ALWAYS_DRAWN)
        if unusual and (missing := self._undrawable(unusual)):
            log.warning(
                f"No installed font has {''.join(missing[:20])}, so the PDF prints code points "
                "such as [U+AC00] instead. Install the Noto fonts, then `auditor render DIR`."
            )
            page = page.translate({ord(c): f"[U+{ord(c):04X}]" for c in missing})
        return self._write(page, attachments or {})[0]

    def _undrawable(self, characters: list[str]) -> list[str]:
        sample = f"""<html lang=en style="font-family: 'Report Sans'">{" ".join(characters)}"""
        codes = re.findall(r"\.notdef.*\(U\+([0-9A-F]+)\)", "\n".join(self._write(sample, {})[1]))
        return sorted({chr(int(code, 16)) for code in codes})

    def _write(self, page: str, attachments: dict[str, bytes]) -> tuple[bytes, list[str]]:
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
        with _logged() as records:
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


def _font_faces() -> str:
    spec = find_spec("matplotlib")  # found, not imported, which would take half a second
    assert spec is not None
    folder = Path(str(spec.origin)).parent / "mpl-data" / "fonts" / "ttf"
    return "".join(
        f"@font-face {{font-family: '{family}'; font-weight: {weight}; "
        "src: url(data:font/ttf;base64,"
        f"{base64.b64encode((folder / f'{name}.ttf').read_bytes()).decode()})}}"
        for family, weight, name in FONTS
    )


@contextlib.contextmanager
def _logged() -> Iterator[list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []
    logger = logging.getLogger("weasyprint")

    def swallow(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.addFilter(swallow)
    try:
        yield records
    finally:
        logger.removeFilter(swallow)
