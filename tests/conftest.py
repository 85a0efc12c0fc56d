import shutil
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

from nearkin.backends.minhash import backend as minhash_backend
from nearkin.backends.vector import backend as vector_backend

EXTRA_HAMMING_DISTANCE = 24  # bits added to the sketch filter's cutoff, to make false negatives negligible

settings.register_profile(
    "seeded", max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("spark") and not shutil.which("java"):
            item.add_marker(pytest.mark.skip("Spark needs Java, which is not on the PATH."))
        elif item.get_closest_marker("spark") and config.option.markexpr != "spark":
            item.add_marker(pytest.mark.skip("A job on Spark takes twenty seconds. `make test-spark` runs these."))


@pytest.fixture(params=["scan", "prefixes", "tables"])
def force_set_method(request, monkeypatch):
    """Run a test under each MinHash method. 200 tables miss one pair in 10**9 at a Jaccard similarity of 0.1."""
    choose_plan = minhash_backend.choose_plan
    uses_tables = request.param == "tables"
    table_options = {"tables": 200, "key_length": 1} if uses_tables else {"tables": 0, "key_length": 0}

    def choose_forced_plan(*args):
        return replace(choose_plan(*args), method=request.param, **table_options)

    monkeypatch.setattr(minhash_backend, "choose_plan", choose_forced_plan)


@pytest.fixture(params=["exact", "sketches", "tables"])
def force_vector_method(request, monkeypatch):
    """Run a test under each method for vectors and codes. The false negative rate is below 1e-8."""
    choose_plan = vector_backend.choose_vector_plan

    def choose_forced_plan(profile, options):
        if request.param == "exact" or not profile.vector_schema.dimensions:
            return choose_plan(profile, replace(options, recall=1))
        if options.measure == "hamming":
            plan = choose_plan(profile, replace(options, tables=1, key_length=1))
            if request.param == "sketches" or plan.cut == plan.filter_bits:
                return replace(plan, method="scan")
            blocks = min(plan.cut + 2, profile.vector_schema.dimensions)
            return replace(plan, family="blocks", blocks=blocks)
        plan = choose_plan(profile, replace(options, tables=64, key_length=2))
        return replace(plan, method=request.param, cut=min(plan.cut + EXTRA_HAMMING_DISTANCE, plan.filter_bits))

    monkeypatch.setattr(vector_backend, "choose_vector_plan", choose_forced_plan)
