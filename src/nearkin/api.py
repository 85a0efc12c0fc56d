"""The public API: the names that the `nearkin` package exports."""

import nearkin.families as families
import nearkin.predicates as predicates
import nearkin.theory as theory
from nearkin.errors import (
    ChangedRowsError,
    DamagedIndexError,
    DataError,
    DataTypeError,
    LockedIndexError,
    MissingExtraError,
    NearkinError,
    OptionError,
    RowError,
    StorageError,
    TooManyPairsError,
    UnknownIdError,
)
from nearkin.index.amplified import AmplifiedIndex, QueryReport
from nearkin.index.stored import Index
from nearkin.io.source import read
from nearkin.jobs.audit import Audit, audit
from nearkin.jobs.cluster import cluster
from nearkin.jobs.dedup import dedup
from nearkin.jobs.forecast import Forecast, forecast
from nearkin.jobs.join import join
from nearkin.jobs.logs import cluster_logs
from nearkin.jobs.match import match
from nearkin.jobs.plan import plan
from nearkin.options import Options
from nearkin.pipeline.plan import Plan
from nearkin.results import Clusters, Deduplicated, Hits, LogClusters, Matched, Pairs, Stats

__all__ = [
    "AmplifiedIndex",
    "Audit",
    "ChangedRowsError",
    "Clusters",
    "DamagedIndexError",
    "DataError",
    "DataTypeError",
    "Deduplicated",
    "Forecast",
    "Hits",
    "Index",
    "LockedIndexError",
    "LogClusters",
    "Matched",
    "MissingExtraError",
    "NearkinError",
    "OptionError",
    "Options",
    "Pairs",
    "Plan",
    "QueryReport",
    "RowError",
    "Stats",
    "StorageError",
    "TooManyPairsError",
    "UnknownIdError",
    "audit",
    "cluster",
    "cluster_logs",
    "dedup",
    "families",
    "forecast",
    "join",
    "match",
    "plan",
    "predicates",
    "read",
    "theory",
]
