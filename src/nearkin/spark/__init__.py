"""`join`, `dedup` and `cluster` on Spark's DataFrames, with the results of the local jobs."""

import nearkin.distributed.spark  # noqa: F401 (checks the installation before anything imports PySpark)
from nearkin.spark.api import Deduplicated, cluster, dedup, join

__all__ = ["Deduplicated", "cluster", "dedup", "join"]
