"""The steps of an audit that belong to no single analysis. `auditor.runner` orders them."""
