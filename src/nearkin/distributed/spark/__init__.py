"""The Spark adapter. Importing it raises MissingExtraError unless PySpark and Java are installed."""

from nearkin.distributed.spark.installation import check_installation

check_installation()
