"""Check Spark's prerequisites before PySpark fails with a less specific error."""

import importlib.util
import os
import shutil

from nearkin.errors import MissingExtraError


def check_installation() -> None:
    """Raise MissingExtraError unless PySpark and Java are installed."""
    if importlib.util.find_spec("pyspark") is None:
        raise MissingExtraError('Spark needs PySpark. In a clone of nearkin, run: pip install ".[spark]"')
    java_directory = os.environ.get("JAVA_HOME")
    if shutil.which(f"{java_directory}/bin/java" if java_directory else "java") is None:
        raise MissingExtraError(
            "Spark needs Java 17 or later, in JAVA_HOME or else on the PATH. "
            "On Debian or Ubuntu, run: sudo apt-get install default-jre-headless"
        )
