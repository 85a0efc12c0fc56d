"""Python and the command line give the same result for the same options."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearkin as nk

ROW_COUNT = 120
GROUP_COUNT = 20
WORD_COUNT = 16
VOCABULARY_SIZE = 500
DIMENSIONS = 16
WORD_MUTATION_RATE = 0.05
VECTOR_NOISE_STDDEV = 0.2
LOSSY_TABLES = {"measure": "jaccard", "tables": 2, "key_length": 4, "seed": 3}
TEXT_OPTIONS = {"shingle": "words:1", "threshold": 0.6}

SHARED_CASES = [
    ("text", {}),
    ("text", TEXT_OPTIONS | {"normalize": "none", "recall": 1}),
    ("text", TEXT_OPTIONS | {"within": "site"}),
    ("text", TEXT_OPTIONS | LOSSY_TABLES),
    ("text", {"measure": "cosine", "shingle": "chars:4", "threshold": 0.7}),
    ("vector", {"recall": 0.9, "seed": 1}),
    ("vector", {"measure": "euclidean", "threshold": 1.0, "within": "site"}),
]
JOBS = ["dedup", "join", "cluster", "match", "audit", "plan"]
CASES = [
    *((job, column, options) for job in JOBS for column, options in SHARED_CASES),
    *((job, "text", TEXT_OPTIONS | {"against": True}) for job in JOBS if job != "cluster"),
    *(
        (job, "text", TEXT_OPTIONS | {"keep": keep})
        for job in ("dedup", "cluster")
        for keep in ("last", "longest", "max:price", "min:price")
    ),
    ("dedup", "text", TEXT_OPTIONS | {"measure": "containment", "against": True}),
    ("dedup", "vector", {"against": True, "within": "site"}),
    ("cluster", "text", {"shingle": "words:1", "threshold": 0.75, "linkage": "single"}),
    ("match", "text", {"top": 2}),
    ("match", "vector", {"top": 3, "one_to_one": True, "against": True}),
    ("logs", "text", {}),
    ("logs", "text", {"threshold": 0.6, "mask": "^a"}),
]


def make_random_word(generator):
    return "".join(generator.choice(list("abcdefgh"), generator.integers(3, 9)))


def create_table(seed):
    """Return rows that are noisy copies of GROUP_COUNT originals, which are the same for every `seed`."""
    original_generator = np.random.default_rng(0)
    vocabulary = [make_random_word(original_generator) for _ in range(VOCABULARY_SIZE)]
    original_words = original_generator.choice(vocabulary, (GROUP_COUNT, WORD_COUNT))
    original_vectors = original_generator.standard_normal((GROUP_COUNT, DIMENSIONS))
    generator = np.random.default_rng(seed)
    groups = generator.integers(GROUP_COUNT, size=ROW_COUNT)
    words = original_words[groups]
    words = np.where(
        generator.random(words.shape) < WORD_MUTATION_RATE, generator.choice(vocabulary, words.shape), words
    )
    words = np.where(generator.random(words.shape) < WORD_MUTATION_RATE, np.strings.upper(words), words)
    vectors = original_vectors[groups] + generator.normal(0, VECTOR_NOISE_STDDEV, (ROW_COUNT, DIMENSIONS))
    return pa.table(
        {
            "text": [" ".join(row) for row in words],
            "vector": list(vectors.astype(np.float32)),
            "site": generator.integers(2, size=ROW_COUNT),
            "price": generator.random(ROW_COUNT),
        }
    )


LEFT = create_table(1)
RIGHT = create_table(2)


def call_python(job, column, options):
    keywords = dict(options)
    has_right = keywords.pop("against", False)
    collections = [LEFT[column]]
    if has_right and job == "dedup":
        keywords["against"] = RIGHT[column]
    elif has_right:
        collections.append(RIGHT[column])
    if label_column := keywords.get("within"):
        keywords["within"] = (LEFT[label_column], RIGHT[label_column]) if has_right else LEFT[label_column]
    prices = LEFT["price"].to_numpy()
    if "keep" in keywords:
        keywords["keep"] = {"max:price": prices, "min:price": -prices}.get(keywords["keep"], keywords["keep"])
    function_name = {"logs": "cluster_logs", "plan": "forecast"}.get(job, job)
    return getattr(nk, function_name)(*collections, **keywords)


def build_command_line(job, column, options):
    arguments = [job, "left.parquet"]
    if options.get("against"):
        arguments.append("right.parquet" if job in ("join", "match") else "--against right.parquet")
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name != "against":
            arguments.append(flag if value is True else f"{flag} {value}")
    output = {"dedup": "--removed result.parquet", "plan": ""}.get(job, "-o result.parquet")
    return " ".join([*arguments, f"--column {column} --json", output])


@pytest.mark.parametrize(("job", "column", "options"), CASES, ids=str)
def test_python_and_the_command_line_agree(nearkin, job, column, options):
    pq.write_table(LEFT, "left.parquet")
    pq.write_table(RIGHT, "right.parquet")
    expected = call_python(job, column, options)
    summary = json.loads(nearkin(build_command_line(job, column, options)).out)
    assert summary["plan"]["recall"] == expected.plan.recall
    for name in {"plan": ("pairs", "removed"), "audit": ("found", "recall")}.get(job, ()):
        assert summary[name] == getattr(expected, name)
    if job != "plan":
        assert pq.read_table(Path("result.parquet")).to_pydict() == expected.to_arrow().to_pydict()
