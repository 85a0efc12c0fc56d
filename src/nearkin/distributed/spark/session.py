"""The Spark session of the command line."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from nearkin.errors import DataError, OptionError


@contextlib.contextmanager
def open_session(master: str | None, settings: dict[str, str] | None = None) -> Iterator[SparkSession]:
    """Start a Spark session, and stop it on exit.

    Args:
        master: The master URL. With None, Spark's own configuration supplies it.
        settings: Additional Spark settings.

    Yields:
        The session.

    Raises:
        OptionError: Spark did not start.
        DataError: A task raised a NearkinError, whose message this has.
        PySparkException: Spark failed for another reason.
    """
    builder = SparkSession.builder.appName("nearkin").config(map={"spark.log.level": "ERROR", **(settings or {})})
    if master is not None:
        builder = builder.master(master)
    _set_environment_defaults(master)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # no pandas API is used
        try:
            session = builder.getOrCreate()
        except Exception as error:  # from Py4J, or from the launcher
            reason = re.search(r"Exception: (.*)", str(error))
            raise OptionError(f"Spark did not start: {reason[1] if reason else error}") from None
        try:
            yield session
        except PySparkException as error:
            nearkin_error = re.search(r"^nearkin\.errors\.\w+: (.*)", str(error), re.MULTILINE)
            if nearkin_error is None:
                raise
            raise DataError(nearkin_error[1]) from None
        finally:
            session.stop()


def _set_environment_defaults(master: str | None) -> None:
    """Set the environment variables that a local `master` needs, unless they are set already."""
    if master is None or master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if master is not None and master.startswith("local"):
        spark_directory = Path(os.environ.setdefault("SPARK_HOME", str(Path(pyspark.__file__).parent)))
        # `local-cluster` needs the Scala version, which a Spark installed by pip does not set.
        for jar in spark_directory.glob("jars/scala-library-*.jar"):
            os.environ.setdefault("SPARK_SCALA_VERSION", jar.stem.split("-")[-1].rpartition(".")[0])
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
