import shutil
from collections import Counter
from pathlib import Path

import oracle
import pytest
from samples import make_zipf_token_lists, round_scores

import nearkin as nk

TOKEN_LISTS = make_zipf_token_lists(500, seed=2)
QUERIES = make_zipf_token_lists(600, seed=2)[:60]
DEFAULT_THRESHOLD = 0.8


def list_hit_pairs(batch_hits):
    """Return sorted (query index, id, rounded score) tuples."""
    pairs = []
    for query_index, hits in enumerate(batch_hits):
        pairs += [(query_index, row_id, score) for row_id, score in zip(hits.ids, hits.scores, strict=True)]
    return sorted(round_scores(pairs))


@pytest.mark.parametrize("measure", ["weighted-jaccard", "containment", "cosine"])
def test_queries_equal_the_oracle_after_adds_removals_and_commits(measure, tmp_path):
    threshold = 0.5137
    k = 4
    removed_ids = range(0, 500, 7)
    row_weights = list(map(Counter, TOKEN_LISTS))
    query_weights = list(map(Counter, QUERIES))
    fit = None
    if measure == "cosine":
        fit = TOKEN_LISTS[:200]
        fit_counts = list(map(Counter, fit))
        row_weights = oracle.compute_tf_idf(row_weights, fit_counts)
        query_weights = oracle.compute_tf_idf(query_weights, fit_counts)
    index = nk.Index(measure=measure, threshold=threshold, fit=fit)
    index.add(TOKEN_LISTS[:300])
    index.save(tmp_path)
    with nk.Index.open(tmp_path, writable=True) as index:
        for row in TOKEN_LISTS[300:400]:
            index.add([row])
        index.commit()
        index.add(TOKEN_LISTS[400:])
        index.remove(removed_ids)

    index = nk.Index.open(tmp_path)
    oracle_measure = measure.replace("containment", "left")
    all_pairs = oracle.find_weighted_pairs(oracle_measure, query_weights, row_weights, threshold=1e-9)
    pairs = [(left, right, score) for left, right, score in all_pairs if right not in removed_ids]
    expected = round_scores((left, right, score) for left, right, score in pairs if score >= threshold)
    assert expected
    assert list_hit_pairs(index.query(QUERIES)) == expected
    for query_index, scores in enumerate(index.search(QUERIES, k)[0]):
        positive_scores = sorted((score for left, _, score in pairs if left == query_index), reverse=True)
        assert scores == pytest.approx((positive_scores + [0] * k)[:k])
    assert len(list(tmp_path.glob("*.weights"))) == (1 if measure == "cosine" else 0)


@pytest.mark.parametrize("measure", ["weighted-jaccard", "containment"])
def test_add_new_keeps_the_rows_that_match_no_earlier_kept_row(measure):
    oracle_measure = measure.replace("containment", "left")
    token_counts = list(map(Counter, TOKEN_LISTS))
    expected_ids = []
    for row_id, row in enumerate(token_counts):
        scores = (oracle.score_weighted_sets(oracle_measure, row, token_counts[kept_id]) for kept_id in expected_ids)
        if all(score < DEFAULT_THRESHOLD for score in scores):
            expected_ids.append(row_id)
    index = nk.Index(measure=measure)
    for ids in (range(200), range(200, 500), range(200, 500)):
        index.add_new(TOKEN_LISTS[ids.start : ids.stop], list(ids))
    assert list(index) == expected_ids


def test_containment_finds_a_small_query_in_a_large_set_added_later():
    index = nk.Index(measure="containment")
    index.add([range(-50, 0)])
    index.add([range(20_000)])
    hits = index.query(set(range(7000, 7100)))
    assert hits.ids.tolist() == [1]
    assert hits.scores.tolist() == [1.0]


def test_weighted_rows_select_weighted_jaccard():
    index = nk.Index(threshold=0.5)
    index.add([{"a": 3, "b": 1}, {"c": 1}])
    assert index.options.measure == "weighted-jaccard"
    assert index.query({"a": 1, "b": 1}).scores.tolist() == [0.5]
    assert index.query([{"a": 1, "b": 1}])[0].scores.tolist() == [0.5]


def test_tf_idf_weights_come_from_fit_alone():
    texts = ["red kettle", "red vase"]
    options = {"measure": "cosine", "shingle": "words:1"}
    with pytest.raises(nk.OptionError, match="fit=texts"):
        nk.Index(**options).add(texts)
    fitted_explicitly = nk.Index(fit=texts, **options)
    fitted_on_first_batch = nk.Index(fit=True, **options)
    fitted_on_other_texts = nk.Index(fit=texts[:1], **options)
    assert len(fitted_on_first_batch.query("a query fits no weights")) == 0
    fitted_on_first_batch.add(texts)
    fitted_explicitly.merge(fitted_on_first_batch)
    fitted_explicitly.add(["red red red"] * 9)
    expected_score = fitted_on_first_batch.search("red kettle", 2)[0][0, -1]
    assert expected_score > 0
    assert fitted_explicitly.search("red kettle", 11)[0][0, -1] == expected_score
    with pytest.raises(nk.OptionError, match="weights"):
        fitted_on_other_texts.merge(fitted_on_first_batch)
    with pytest.raises(nk.DataTypeError, match="holds texts"):
        fitted_on_first_batch.add([{"a": 1.0}])


@pytest.mark.parametrize("suffix", ["segment", "weights"])
def test_a_damaged_file_raises(suffix, tmp_path):
    index = nk.Index(measure="cosine", fit=TOKEN_LISTS)
    index.add(TOKEN_LISTS)
    index.save(tmp_path)
    (file,) = tmp_path.glob(f"*.{suffix}")
    file.write_bytes(b"\xff" * 9 + file.read_bytes()[9:])
    with pytest.raises(nk.DamagedIndexError):
        nk.Index.open(tmp_path).query(QUERIES)


@pytest.mark.parametrize(("measure", "score"), [("containment", 1), ("weighted-jaccard", 0.5), ("cosine", 0.8)])
def test_a_frozen_format_3_index_opens_and_answers_queries(measure, score, tmp_path):
    """Release 0.3.0 wrote these directories. Never regenerate them."""
    texts = ["red red iron kettle", "blue glass vase", "", "gone"]
    if measure == "cosine":
        token_counts = [oracle.count_shingles(text, "words:1") for text in [*texts, "red kettle"]]
        score = oracle.score_weighted_sets(
            measure, *oracle.compute_tf_idf([token_counts[0], token_counts[-1]], token_counts[:-1])
        )
    frozen = shutil.copytree(Path(__file__).with_name("format-3") / measure, tmp_path / "frozen")
    with nk.Index.open(frozen, writable=True) as index:
        index.check()
        assert list(index) == ["kettle", "vase", "blank"]
        assert len(index.query("gone")) == 0
        assert index.query("red kettle").scores == pytest.approx([score])
        assert index.add_new(["Blue glass vase!", "new"], ["copy", "new"]).kept_by.tolist() == ["vase"]
