"""Digital signatures in the PDF, through pyHanko. Nothing here reaches the network."""

import io
import logging
import warnings
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.record import clock
from auditor.record.trail import Certificate, Signature


def _require() -> None:
    try:
        with warnings.catch_warnings():  # it imports a key type that cryptography deprecates
            warnings.simplefilter("ignore")
            import pyhanko.sign.validation  # noqa: F401
    except ImportError:
        raise InputError("Certificates need pyHanko. Install it: pip install pyhanko") from None
    # It logs a traceback for each signature that fails, which is reported here in words.
    logging.getLogger("pyhanko").addHandler(logging.NullHandler())


class Signer:
    def __init__(self, path: Path, password: str | None) -> None:
        _require()
        from pyhanko.sign.signers import SimpleSigner

        try:
            self._signer = SimpleSigner.load_pkcs12_data(
                path.read_bytes(), [], password.encode() if password else None
            )
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, AttributeError):  # the second, for a file with no key
            raise InputError(
                f"{path} is not a PKCS #12 file with a key and its certificate, or the password "
                "is wrong. The command line takes it from AUDITOR_CERTIFICATE_PASSWORD."
            ) from None
        own = self._signer.signing_cert
        if not own.not_valid_before <= clock.now() <= own.not_valid_after:
            raise InputError(
                f"The certificate in {path} holds only from {own.not_valid_before.date()} to "
                f"{own.not_valid_after.date()}."
            )
        self.certificate = Certificate(subject=own.subject.human_friendly, sha256=own.sha256.hex())

    def sign(self, pdf: bytes, signature: Signature, statement: str) -> bytes:
        """`statement` is the hash of signature.json, which the PDF's signature then covers."""
        from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
        from pyhanko.sign.fields import SigSeedSubFilter
        from pyhanko.sign.signers import PdfSignatureMetadata, sign_pdf

        metadata = PdfSignatureMetadata(
            field_name="Sign-off",
            name=signature.name,
            reason=f"{signature.decision} (signature.json {statement})",
            subfilter=SigSeedSubFilter.PADES,
        )
        writer = IncrementalPdfFileWriter(io.BytesIO(pdf))
        return bytes(sign_pdf(writer, metadata, self._signer).getvalue())


def load_roots(path: Path) -> list[Any]:
    _require()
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


def problem(
    path: Path, signature: Signature, statement: str, roots: list[Any] | None
) -> str | None:
    """What is wrong with the PDF's signature, if anything. Without `roots`, trust is not judged."""
    _require()
    from pyhanko.pdf_utils.reader import PdfFileReader
    from pyhanko.sign.validation import validate_pdf_signature
    from pyhanko.sign.validation.settings import KeyUsageConstraints
    from pyhanko.sign.validation.status import SignatureCoverageLevel
    from pyhanko_certvalidator import ValidationContext

    assert signature.certificate
    try:
        [embedded] = PdfFileReader(io.BytesIO(path.read_bytes())).embedded_signatures
        # As of the signing, since a trail outlives its certificates.
        context = ValidationContext(roots or [embedded.signer_cert], moment=signature.created)
        usage = KeyUsageConstraints(key_usage={"non_repudiation", "digital_signature"})
        status = validate_pdf_signature(embedded, context, key_usage_settings=usage, skip_diff=True)
        reason = str(embedded.sig_object["/Reason"])
    except Exception:  # a damaged PDF can fail anywhere in its parser
        return "has no digital signature that can be read"
    whole = status.coverage == SignatureCoverageLevel.ENTIRE_FILE
    if not (status.intact and status.valid and whole):
        return "has changed since it was signed"
    if statement not in reason or status.signing_cert.sha256.hex() != signature.certificate.sha256:
        return "was signed for another statement than signature.json now holds"
    if roots and not status.trusted:
        return "is signed by a certificate that is not trusted"
    return None
