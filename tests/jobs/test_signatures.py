"""The public job functions list their options, with the defaults of `Options`."""

import inspect
import re
from dataclasses import fields

import pytest

import nearkin as nk
from nearkin.options import MatchOptions, Options

LOCAL_FUNCTIONS = ["join", "dedup", "cluster", "match", "cluster_logs", "plan", "forecast", "audit"]
SPARK_FUNCTIONS = [pytest.param(f"spark.{name}", marks=pytest.mark.spark) for name in ("join", "dedup", "cluster")]


@pytest.fixture(params=[*LOCAL_FUNCTIONS, *SPARK_FUNCTIONS])
def function(request):
    if not request.param.startswith("spark."):
        return getattr(nk, request.param)
    import nearkin.spark

    return getattr(nearkin.spark, request.param.removeprefix("spark."))


def get_expected_defaults(function):
    options_type = MatchOptions if function is nk.match else Options
    omitted_names = ()
    if function is nk.cluster_logs:
        omitted_names = ("measure", "shingle", "normalize")
    elif function.__module__.startswith("nearkin.spark"):
        omitted_names = Options.RUNTIME_FIELDS
    return {field.name: field.default for field in fields(options_type) if field.name not in omitted_names}


def test_the_keyword_defaults_equal_those_of_the_options(function):
    parameters = inspect.signature(function).parameters
    defaults = {
        field.name: parameters[field.name].default
        for field in fields(Options)
        if field.name in parameters and parameters[field.name].kind is inspect.Parameter.KEYWORD_ONLY
    }
    assert defaults == get_expected_defaults(function)


def test_the_docstring_describes_every_parameter(function):
    arguments_section = inspect.getdoc(function).partition("Args:")[2].partition("Returns:")[0]
    documented_names = re.findall(r"^    (\w+):", arguments_section, re.MULTILINE)
    assert documented_names == list(inspect.signature(function).parameters)


def test_an_unknown_keyword_raises_and_lists_the_valid_one(function):
    with pytest.raises(nk.OptionError, match=r"no option 'treshold'.* threshold"):
        function(["a"], treshold=0.5)
