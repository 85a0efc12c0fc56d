"""Running a job against a stored index."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, override

from nearkin.index.stored import Index
from nearkin.jobs.executors.base import Executor
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.results import Deduplicated
from nearkin.segments.batch import EncodedBatch
from nearkin.types import Array

_FIXED_KEEP_RULE_MESSAGE = "With --index, the stored row or else the first one is kept. Omit --against and --keep."


class IndexInputs(NamedTuple):
    """Rows that the index has encoded, and their ids."""

    records: EncodedBatch
    ids: Array | None


class IndexExecutor(Executor[IndexInputs]):
    """Deduplicates rows against a writable index, under the index's options, and adds the kept rows to it.

    `execute` prepares the commit. The caller commits after it has published the result, so that an interrupted run can
    be repeated. In the result, `kept_by` holds ids, not row numbers.
    """

    name = "index"
    supported_jobs = ("dedup",)
    unsupported_features: ClassVar[Mapping[str, str]] = {
        "against": _FIXED_KEEP_RULE_MESSAGE,
        "keep": _FIXED_KEEP_RULE_MESSAGE,
        "within": "An index has no labels, so it cannot take --within. Keep an index for each label.",
    }

    def __init__(self, index: Index, *, replaces_changed_rows: bool) -> None:
        self._index = index
        self._replaces_changed_rows = replaces_changed_rows

    @override
    @contextlib.contextmanager
    def execute(self, spec: JobSpec[Any], inputs: IndexInputs) -> Iterator[Execution[Deduplicated]]:
        result = self._index.add_new(inputs.records, inputs.ids, replace=self._replaces_changed_rows)
        self._index.prepare_commit()
        yield Execution(result)
