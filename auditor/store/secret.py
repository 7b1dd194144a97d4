"""The secret that keeps a record's replicates from revealing anything about one person."""

import os
import secrets

from platformdirs import user_data_path

from auditor.errors import InputError

VARIABLE = "AUDITOR_SECRET"
SHORTEST = 16  # characters


def pairing_secret() -> str | None:
    """Return the secret from the environment, or else this user's own, made on first use.

    The result is None if neither exists and none can be saved.
    """
    if given := os.environ.get(VARIABLE, "").strip():
        if len(given) < SHORTEST:
            raise InputError(f"{VARIABLE} could be guessed. Use {SHORTEST} characters or more.")
        return given
    path = user_data_path("concept-auditor") / "secret"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32), encoding="ascii")
        return path.read_text(encoding="ascii")
    except OSError:
        return None
