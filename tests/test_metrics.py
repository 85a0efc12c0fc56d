"""Every row of the table of measures against a naive formula, and measures that are not in the table."""

import json
import math
import re
import zlib

import numpy as np
import pytest

import nearkin as nk
from nearkin.backends.vector.distances import get_distance_conversion
from nearkin.cli.main import run
from nearkin.index.storage.manifest import MANIFEST_NAME
from nearkin.kernels.inverted import formulas
from nearkin.kernels.vector.scoring import score_to_radius
from nearkin.metrics import METRICS, KernelCode, RecordType, get_metric

ROW_COUNT = 60
VOCABULARY_SIZE = 30
DIMENSIONS = 16
MATCHING_FRACTION = 0.1
TOP_K = 3
UNKNOWN_MEASURE = "no-such-measure"
UNKNOWN_CODE = max(KernelCode) + 1


def compute_weighted_jaccard(left, right):
    weights = [(left.get(token, 0), right.get(token, 0)) for token in left | right]
    return sum(map(min, weights)) / sum(map(max, weights))


FORMULAS = {
    "jaccard": lambda left, right: len(left & right) / len(left | right),
    "weighted-jaccard": compute_weighted_jaccard,
    "containment": lambda left, right: len(left & right) / len(left),
    "cosine": lambda left, right: left @ right / math.sqrt((left @ left) * (right @ right)),
    "euclidean": math.dist,
    "manhattan": lambda left, right: abs(left - right).sum(),
    "hamming": lambda left, right: np.count_nonzero(left != right),
}


def generate_records(metric, seed):
    generator = np.random.default_rng(seed)
    if metric.accepts_codes:
        return generator.random((ROW_COUNT, 64)) < 0.5
    if metric.accepts_vectors:
        return generator.normal(size=(ROW_COUNT, DIMENSIONS))
    sizes = generator.integers(3, VOCABULARY_SIZE // 2, ROW_COUNT)
    token_lists = [generator.choice(VOCABULARY_SIZE, size, replace=False).tolist() for size in sizes]
    if RecordType.WEIGHTED_TOKENS in metric.record_types:
        return [{f"t{token}": generator.uniform(0.5, 3) for token in tokens} for tokens in token_lists]
    return [set(tokens) for tokens in token_lists]


class MetricCase:
    """Two collections for a measure, their naive scores, and a threshold that lies between two distinct scores."""

    def __init__(self, metric):
        self.metric = metric
        self.left = generate_records(metric, seed=0)
        self.right = generate_records(metric, seed=1)
        formula = FORMULAS[metric.name]
        self.scores = np.array([[formula(left, right) for right in self.right] for left in self.left], float)
        self.best_scores = metric.to_user_scores(-np.sort(-metric.to_internal_scores(self.scores))[:, :TOP_K])
        quantile = np.quantile(self.scores, MATCHING_FRACTION if metric.is_distance else 1 - MATCHING_FRACTION)
        self.threshold = int(quantile) if metric.has_integer_scores else float(quantile) + 1e-7
        self.is_match = metric.to_internal_scores(self.scores) >= metric.to_internal_scores(self.threshold)
        self.options = {"measure": metric.name, "threshold": self.threshold, "recall": 1}

    def get_expected_pairs(self):
        pairs = zip(*self.is_match.nonzero(), strict=True)
        return {(left, right): self.scores[left, right] for left, right in pairs}


@pytest.fixture(params=METRICS, scope="module")
def case(request):
    return MetricCase(METRICS[request.param])


def test_join_equals_the_formula(case):
    pairs = nk.join(case.left, case.right, **case.options)
    actual = dict(zip(zip(pairs.left, pairs.right, strict=True), pairs.score, strict=True))
    assert actual == pytest.approx(case.get_expected_pairs())


def test_dedup_equals_the_formula(case):
    # Against references, a row is removed if it contains one, so the asymmetric measure is read the other way.
    result = nk.dedup(case.right, against=case.left, **case.options)
    assert result.removed.tolist() == np.flatnonzero(case.is_match.any(axis=0)).tolist()


def test_match_equals_the_formula(case):
    matched = nk.match(case.left, case.right, top=TOP_K, measure=case.metric.name, recall=1)
    assert matched.score.tolist() == pytest.approx(case.best_scores.ravel().tolist())


def test_index_query_equals_the_formula(case):
    index = nk.Index(**case.options)
    index.add(case.right)
    actual = {
        (query, row): score
        for query, hits in enumerate(index.query(case.left))
        for row, score in zip(hits.ids, hits.scores, strict=True)
    }
    assert actual == pytest.approx(case.get_expected_pairs())


def test_index_search_equals_the_formula(case):
    index = nk.Index(**case.options)
    index.add(case.right)
    scores, _ = index.search(case.left, TOP_K)
    assert scores == pytest.approx(case.best_scores)


@pytest.mark.parametrize("name", ["join", "dedup", "cluster", "match", "audit", "forecast", "plan"])
def test_a_job_rejects_an_unknown_measure(name):
    with pytest.raises(nk.OptionError, match=UNKNOWN_MEASURE):
        getattr(nk, name)([{1, 2}, {2, 3}], measure=UNKNOWN_MEASURE)


@pytest.mark.parametrize("constructor", [nk.Index, nk.Options])
def test_a_constructor_rejects_an_unknown_measure(constructor):
    with pytest.raises(nk.OptionError, match=UNKNOWN_MEASURE):
        constructor(measure=UNKNOWN_MEASURE)


@pytest.mark.parametrize(
    "command",
    ["join -o out.csv", "dedup", "cluster -o out.csv", "match -o out.csv", "audit", "plan", "index add store"],
)
def test_a_command_rejects_an_unknown_measure(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.txt").write_text("one two three\n")
    assert run([*command.split(), "rows.txt", "--measure", UNKNOWN_MEASURE]) != 0
    assert UNKNOWN_MEASURE in capsys.readouterr().err


def save_index_with_measure(directory, measure):
    """Save a Jaccard index, and then name `measure` in its manifest, with a valid checksum."""
    index = nk.Index(measure="jaccard")
    index.add([{1, 2}])
    index.save(directory)
    path = directory / MANIFEST_NAME
    header, _, body = path.read_bytes().partition(b"\n")
    fields = json.loads(body)
    fields["options"]["measure"] = measure
    body = json.dumps(fields).encode()
    path.write_bytes(re.sub(rb"\w+$", b"%08x" % zlib.crc32(body), header) + b"\n" + body)


def test_a_rewritten_manifest_with_a_known_measure_opens(tmp_path):
    save_index_with_measure(tmp_path / "index", "jaccard")
    assert len(nk.Index.open(tmp_path / "index")) == 1


def test_a_manifest_with_an_unknown_measure_is_rejected(tmp_path):
    save_index_with_measure(tmp_path / "index", UNKNOWN_MEASURE)
    with pytest.raises(nk.DamagedIndexError, match="not a valid manifest"):
        nk.Index.open(tmp_path / "index")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (formulas.compute_score, (1.0, 2.0, 2.0)),
        (formulas.compute_overlap_bound, (0.5, 2.0)),
        (formulas.compute_max_score, (1.0, 2.0, 0.5)),
        (score_to_radius, (-1.0,)),
    ],
)
def test_a_formula_rejects_an_unknown_kernel_code(function, arguments, monkeypatch):
    monkeypatch.setattr(formulas, "is_jaccard", formulas.is_jaccard.py_func)  # Only kernels can call a compiled helper.
    with pytest.raises(ValueError, match="no formula"):
        function.py_func(UNKNOWN_CODE, *arguments)


def test_a_measure_without_a_distance_conversion_raises():
    with pytest.raises(KeyError):
        get_distance_conversion(get_metric("jaccard"))
