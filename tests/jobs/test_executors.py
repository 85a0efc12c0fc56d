import subprocess
import sys

import pytest

from nearkin.errors import OptionError
from nearkin.jobs.dedup import DedupSpec
from nearkin.jobs.executors.index import IndexExecutor
from nearkin.jobs.join import JoinSpec
from nearkin.options import KeepRule, Options


@pytest.mark.parametrize(("is_command_line", "expected"), [(False, "^max_pairs must"), (True, "^--max-pairs must")])
def test_a_spec_names_the_keyword_or_the_flag(is_command_line, expected):
    with pytest.raises(OptionError, match=expected):
        JoinSpec(options=Options(), max_pairs=-1, is_command_line=is_command_line)


@pytest.mark.parametrize(
    ("spec", "input_features", "expected"),
    [
        (JoinSpec(options=Options(), max_pairs=1), (), "only dedup, not join"),
        (DedupSpec(options=Options(), keep=KeepRule("last")), (), "--keep"),
        (DedupSpec(options=Options()), {"within"}, "--within"),
    ],
)
def test_an_executor_rejects_what_it_does_not_support(spec, input_features, expected):
    with pytest.raises(OptionError, match=expected):
        IndexExecutor.check_support(spec, input_features)


@pytest.mark.parametrize("text", ["best", "max", "max:", "last:price", None])
def test_an_invalid_keep_rule_is_an_error(text):
    with pytest.raises(OptionError, match=r"^--keep must be"):
        KeepRule.parse(text, "--keep")


def test_a_priority_column_name_may_contain_a_colon():
    assert KeepRule.parse("min:dc:date", "--keep").column == "dc:date"


def test_a_local_job_does_not_import_pyspark():
    program = "import sys, nearkin; nearkin.dedup(['a', 'a']); print('pyspark' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "False"
