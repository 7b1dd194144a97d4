"""An audit's settings: the TOML file, as typed and checked objects."""

from auditor.config.audit import AuditConfig, Location, Settings, check_series
from auditor.config.documents import describe_errors, hash_settings, read_toml
from auditor.config.explain import ExplainConfig
from auditor.config.inputs import (
    CallsConfig,
    DataConfig,
    ImagesConfig,
    ModelConfig,
    PackConfig,
    PreprocessConfig,
    Returns,
    TaskName,
)
from auditor.config.methods import (
    MAX_PERMUTATIONS,
    AttributionConfig,
    AttributionMethod,
    TcavConfig,
)
from auditor.config.policy import (
    DEFAULT_LIMITS,
    DEFAULT_TOLERANCE,
    Correction,
    LimitConfig,
    PolicyConfig,
    WaivedMeasure,
)
from auditor.config.run import Paper, ReportConfig, RunConfig

__all__ = [
    "DEFAULT_LIMITS",
    "DEFAULT_TOLERANCE",
    "MAX_PERMUTATIONS",
    "AttributionConfig",
    "AttributionMethod",
    "AuditConfig",
    "CallsConfig",
    "Correction",
    "DataConfig",
    "ExplainConfig",
    "ImagesConfig",
    "LimitConfig",
    "Location",
    "ModelConfig",
    "PackConfig",
    "Paper",
    "PolicyConfig",
    "PreprocessConfig",
    "ReportConfig",
    "Returns",
    "RunConfig",
    "Settings",
    "TaskName",
    "TcavConfig",
    "WaivedMeasure",
    "check_series",
    "describe_errors",
    "hash_settings",
    "read_toml",
]
