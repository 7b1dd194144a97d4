"""Files on disk: atomic writes, manifests, the ledger of a history, verification and the cache."""
