"""Text priorities of a DataFrame, parsed by the local engine's parser."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from nearkin.io.values.priorities import parse_priorities


def parse_priority_column(frame: DataFrame, column_name: str, format_row_location: Callable[[Any], str]) -> DataFrame:
    """Replace a text `priority` column by its sort keys. `format_row_location` takes a value of the `id` column.

    The distinct texts are parsed together on the driver: they determine the decimal separator and the day-month order.

    Returns:
        The frame with sort keys, or `frame` itself if its priorities are not text.
    """
    if not isinstance(frame.schema["priority"].dataType, types.StringType):
        return frame
    texts = frame.groupBy("priority").agg(sql.min("id").alias("id")).toArrow().sort_by("id")
    keys = parse_priorities(
        texts["priority"], column_name, lambda index: format_row_location(texts["id"][index].as_py())
    )
    key_table = pa.table({"priority": texts["priority"], "sort_key": keys})
    key_frame = sql.broadcast(frame.sparkSession.createDataFrame(key_table))
    return frame.join(key_frame, "priority", "left").drop("priority").withColumnRenamed("sort_key", "priority")
