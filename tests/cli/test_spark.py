"""The command line with `--engine spark`, and the examples in docs/spark.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from samples import make_near_duplicates, make_sentence

from nearkin.kernels.jit.decorators import get_cache_directory

ROOT = Path(__file__).parents[2]
FAST_JVM_ENVIRONMENT = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


def run_on_spark(arguments, prelude="", variables=()):
    """Run a command line on Spark in a subprocess, because Spark does not stop its JVM."""
    script = f"{prelude}\nfrom nearkin.cli.main import main\nmain()"
    command = [sys.executable, "-c", script, *arguments.split(), "--engine", "spark", "--master", "local[2]"]
    return subprocess.run(
        command, env=os.environ | FAST_JVM_ENVIRONMENT | dict(variables), capture_output=True, text=True, check=False
    )


def read_doc_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/spark.md").read_text(), re.DOTALL)


def run_shell_script(script, master):
    variables = {
        "MASTER": master,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",  # Required by `local-cluster`.
    }
    result = subprocess.run(
        ["sh", "-ec", script], env=os.environ | FAST_JVM_ENVIRONMENT | variables, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.spark
@pytest.mark.parametrize(
    "command",
    [
        read_doc_examples("sh")[0],
        "nearkin join corpus/a.csv corpus/b.jsonl --id name -o out.csv --engine spark --master $MASTER",
    ],
)
def test_spark_output_equals_local_engine_output(nearkin, command):
    texts = ["", *map(make_sentence, make_near_duplicates(300))]
    table = pd.DataFrame({"name": [f"n{-row}" for row in range(len(texts))], "text": texts})
    Path("corpus").mkdir()
    table[:200].to_csv("corpus/a.csv", sep=";", index=False)
    table[200:].to_json("corpus/b.jsonl", orient="records", lines=True)
    run_shell_script(command.partition(" --engine")[0], "")
    local_outputs = {path: path.rename(f"{path}.local").read_text() for path in list(Path().glob("*.csv"))}
    run_shell_script(command, "local[2]")
    assert {path: path.read_text() for path in Path().glob("*.csv")} == local_outputs
    assert local_outputs != {}
    assert all(local_outputs.values())


@pytest.mark.spark
def test_documented_job_runs_with_spark_submit_and_a_distributed_kernel_cache(nearkin):
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(get_cache_directory(), Path("cache", get_cache_directory().name))
    Path("job.py").write_text(*read_doc_examples("python"))
    run_shell_script(read_doc_examples("sh")[1], "local-cluster[2,1,2048]")
    assert len(pd.read_parquet("kept")) == 5


def test_missing_pyspark_error_has_the_install_command(nearkin):
    assert 'pip install ".[spark]"' in run_on_spark("dedup a.csv", "import sys; sys.modules['pyspark'] = None").stderr


@pytest.mark.spark
def test_missing_java_error_has_the_install_command(nearkin):
    result = run_on_spark("dedup a.csv", variables={"PATH": "", "JAVA_HOME": ""})
    assert "apt-get install default-jre-headless" in result.stderr
