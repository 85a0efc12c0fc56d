"""The plan of an exact search on an inverted index."""

from nearkin.errors import OptionError
from nearkin.options import Options
from nearkin.pipeline.plan import Plan


def create_exact_plan(options: Options, threshold: float | None) -> Plan:
    """Return the plan of an exact search at `threshold`. If that is None, any pair with a common token matches."""
    check_no_tables(options)
    return Plan(
        method="prefixes", measure=options.metric.name, threshold=threshold or 0, seed=options.seed, filter_bits=0
    )


def check_no_tables(options: Options) -> None:
    """Raise OptionError if `options` fixes the shape of hash tables, which an exact search does not have."""
    if options.tables:
        raise OptionError(
            f"This {options.measure} search is exact, so it has no hash tables. Omit tables and key_length."
        )
