"""Names and orders in the code that are also data in stored indexes, or inputs to the random numbers."""

import json

import nearkin as nk
from nearkin.records.random import SeedLabel, draw_uint64
from nearkin.segments.segment import Sections


def test_seed_labels_keep_their_values():
    expected = {
        "AUDIT_SAMPLE": "audit",
        "FORECAST_SAMPLE": "forecast",
        "FORECAST_PILOT": "census",
        "PLANNER_SAMPLE": "sample",
        "PLANNER_HASHES": "profile",
        "PAIR_LIMIT_PILOT": "pilot",
        "MINHASH": "minhash",
        "MINHASH_GROUPS": "groups",
        "TOKEN_COUNTS": "token counts",
        "SPARSE_HYPERPLANES": "hyperplanes",
        "CELL_OFFSETS": "offsets",
        "PROJECTIONS": "lines",
        "CENTRE_SAMPLE": "centre",
        "BIT_MASKS": "masks",
        "FUNCTION_POOLS": "pools",
        "WEIGHTED_MINHASH": "weighted",
        "SIMILARITY_SKETCH": "sketch",
        "SAMPLED_BITS": "bits",
        "CUSTOM_FUNCTIONS": "custom",
        "PERMUTATION": "permutation",
        "AUTOENCODER_NOISE": "noise",
        "AUTOENCODER": "autoencoder",
        "CODEBOOK": "codebook",
    }
    assert {label.name: label.value for label in SeedLabel} == expected


def test_a_label_is_hashed_by_its_value():
    assert draw_uint64(7, SeedLabel.PROJECTIONS, 1).tolist() == [16718372533427700211]


def test_sections_keep_the_order_of_the_segment_file():
    expected = (
        "token_offsets",
        "tokens",
        "sketch_offsets",
        "sketches",
        "id_offsets",
        "ids",
        "entries",
        "batch_digests",
    )
    assert Sections._fields == expected


def test_the_manifest_keeps_its_keys(tmp_path):
    index = nk.Index()
    index.add(["one text"])
    index.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest").read_bytes().partition(b"\n")[2])
    assert manifest.keys() == {"commit", "contents", "segments", "options", "hashing"}
    assert manifest["contents"].keys() == {"is_text", "id_kind", "next_id"}
    assert manifest["segments"][0].keys() == {"file", "lengths", "removed", "removed_file"}
    assert manifest["segments"][0]["file"].keys() == {"name", "bytes", "crc32"}
    assert manifest["hashing"].keys() == {"tables", "widths", "filter_bits", "salt", "groups", "multipliers"}
    option_keys = {"measure", "threshold", "shingle", "normalize", "recall", "seed", "tables", "key_length"}
    assert manifest["options"].keys() == option_keys
