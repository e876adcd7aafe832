"""The tuning database: its files, and which record won for a kernel."""

from ._files import (
    FORMAT,
    MANIFEST,
    RECORDS,
    WORKLOADS,
    DatabaseLike,
    Entry,
    as_folder,
    digest,
    read_lines,
    read_manifest,
)
from ._winners import UNREADABLE, StaleRecordWarning, Winners, parse_workload, target_key
from ._workloads import CHOICE, LAYER_KEY, choices_of, fingerprint, layer_workload, named_like
