"""Running a job in this process."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, override

import numpy as np

from nearkin.io.source import Source
from nearkin.jobs.context import JobContext
from nearkin.jobs.executors.base import Executor
from nearkin.jobs.inputs import LocalInputs
from nearkin.jobs.spec import Execution, JobSpec
from nearkin.options import get_result_options
from nearkin.results import Tabular
from nearkin.runtime.local_engine import SpillingEngine

CHECKPOINT_KEY_LENGTH = 24


class LocalExecutor(Executor[LocalInputs]):
    """Runs every job, on a thread pool and within a memory limit."""

    name = "local"

    @override
    @contextlib.contextmanager
    def execute[Result](self, spec: JobSpec[Result], inputs: LocalInputs) -> Iterator[Execution[Result]]:
        with JobContext(inputs, spec.options, spec.keep, _compute_checkpoint_key(spec, inputs)) as context:
            yield spec.run_local(context)


def run_job[Result](spec: JobSpec[Result], inputs: LocalInputs) -> Result:
    """Run `spec` locally, and return a result that outlives the job's scratch files."""
    with LocalExecutor().execute(spec, inputs) as execution:
        for source in inputs.collections:
            # A memory-mapped matrix is read until the job ends.
            if isinstance(source, Source) and source.record_table.matrix_readers:
                source.check_unchanged()
        assert execution.prepared_input is not None
        if not execution.prepared_input.engine.window_bytes:
            return execution.result
        result: Result = _copy_to_memory(execution.result, execution.prepared_input.engine)
        return result


def _copy_to_memory(result: Any, engine: SpillingEngine) -> Any:
    """Return the dataclass `result` with its arrays, and those of its nested tables, in ordinary memory."""
    copies = {}
    for name, value in vars(result).items():
        if isinstance(value, np.ndarray):
            copies[name] = engine.call_without_spilling(value.copy)
        elif isinstance(value, Tabular):
            copies[name] = _copy_to_memory(value, engine)
    return replace(result, **copies)


def _compute_checkpoint_key(spec: JobSpec[Any], inputs: LocalInputs) -> str | None:
    """Return a digest of all that the job's stages depend on, or None if some of that is not in files."""
    fingerprints = [source.fingerprint if isinstance(source, Source) else None for source in inputs.collections]
    has_python_columns = inputs.labels is not None or spec.keep.priorities is not None
    if not spec.is_resumable or has_python_columns or None in fingerprints:
        return None
    dependencies = (
        type(spec.options).__name__,
        get_result_options(spec.options),
        spec.keep,
        inputs.label_column,
        fingerprints,
    )
    return hashlib.sha256(repr(dependencies).encode()).hexdigest()[:CHECKPOINT_KEY_LENGTH]
