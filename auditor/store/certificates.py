"""Digital signatures in the PDF, through pyHanko. Nothing here reaches the network."""

import io
import logging
import warnings
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.record import clock
from auditor.record.trail import Certificate, Signature


def _import_pyhanko() -> None:
    """Import pyHanko, which is optional, or raise an InputError that says how to install it."""
    try:
        with warnings.catch_warnings():  # it imports a key type that cryptography deprecates
            warnings.simplefilter("ignore")
            import pyhanko.sign.validation  # noqa: F401
    except ImportError:
        raise InputError("Certificates need pyHanko. Install it: pip install pyhanko") from None
    # It logs a traceback for each signature that fails, which is reported here in words.
    logging.getLogger("pyhanko").addHandler(logging.NullHandler())


class Signer:
    """Signs PDFs with the key and the certificate in a PKCS #12 file."""

    def __init__(self, path: Path, password: str | None) -> None:
        _import_pyhanko()
        from pyhanko.sign.signers import SimpleSigner

        try:
            self._signer = SimpleSigner.load_pkcs12_data(
                path.read_bytes(), [], password.encode() if password else None
            )
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, AttributeError):  # AttributeError means that the file has no key
            raise InputError(
                f"{path} is not a PKCS #12 file with a key and its certificate, or the password "
                "is wrong. The command line takes it from AUDITOR_CERTIFICATE_PASSWORD."
            ) from None
        certificate = self._signer.signing_cert
        if not certificate.not_valid_before <= clock.now() <= certificate.not_valid_after:
            raise InputError(
                f"The certificate in {path} holds only from "
                f"{certificate.not_valid_before.date()} to {certificate.not_valid_after.date()}."
            )
        self.certificate = Certificate(
            subject=certificate.subject.human_friendly, sha256=certificate.sha256.hex()
        )

    def sign(self, pdf: bytes, signature: Signature, statement_sha256: str) -> bytes:
        """Return the PDF with a digital signature that also covers the hash of signature.json."""
        from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
        from pyhanko.sign.fields import SigSeedSubFilter
        from pyhanko.sign.signers import PdfSignatureMetadata, sign_pdf

        metadata = PdfSignatureMetadata(
            field_name="Sign-off",
            name=signature.name,
            reason=f"{signature.decision} (signature.json {statement_sha256})",
            subfilter=SigSeedSubFilter.PADES,
        )
        writer = IncrementalPdfFileWriter(io.BytesIO(pdf))
        return bytes(sign_pdf(writer, metadata, self._signer).getvalue())


def load_roots(path: Path) -> list[Any]:
    """Read the certificates that the user trusts."""
    _import_pyhanko()
    from pyhanko.keys import load_certs_from_pemder

    try:
        roots = [root for root in load_certs_from_pemder([path]) if root.subject]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError):
        roots = []
    if not roots:
        raise InputError(f"{path} holds no certificate in PEM or DER form.")
    return roots


def pdf_problem(
    path: Path, signature: Signature, statement_sha256: str, roots: list[Any] | None
) -> str | None:
    """Return what is wrong with a PDF's digital signature, or None if nothing is.

    `statement_sha256` is the hash of signature.json. Without `roots`, trust is not judged.
    """
    _import_pyhanko()
    from pyhanko.pdf_utils.reader import PdfFileReader
    from pyhanko.sign.validation import validate_pdf_signature
    from pyhanko.sign.validation.settings import KeyUsageConstraints
    from pyhanko.sign.validation.status import SignatureCoverageLevel
    from pyhanko_certvalidator import ValidationContext

    assert signature.certificate
    try:
        [embedded] = PdfFileReader(io.BytesIO(path.read_bytes())).embedded_signatures
        # Validity is judged at the time of signing, since a history outlives its certificates.
        context = ValidationContext(roots or [embedded.signer_cert], moment=signature.created)
        usage = KeyUsageConstraints(key_usage={"non_repudiation", "digital_signature"})
        status = validate_pdf_signature(embedded, context, key_usage_settings=usage, skip_diff=True)
        reason = str(embedded.sig_object["/Reason"])
    except Exception:  # a damaged PDF can fail anywhere in its parser
        return "has no digital signature that can be read"
    covers_file = status.coverage == SignatureCoverageLevel.ENTIRE_FILE
    if not (status.intact and status.valid and covers_file):
        return "has changed since it was signed"
    if (
        statement_sha256 not in reason
        or status.signing_cert.sha256.hex() != signature.certificate.sha256
    ):
        return "was signed for another statement than signature.json now holds"
    if roots and not status.trusted:
        return "is signed by a certificate that is not trusted"
    return None
