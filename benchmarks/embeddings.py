"""The vector inputs, each built once as a `.npy` file."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from corpora import ensure_corpus, load_fashion_mnist

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
QUERY_COUNT = 1000
SENTENCE = re.compile(r"\b[A-Z][a-z']* (?:[\w'(),/-]+ ){3,38}[\w')-]+[.?!](?= |$)")
PHRASE = re.compile(r"\b(?:[A-Za-z][a-z]*,? ){3,15}[a-z]+\b")
COMMENT_MARKS = re.compile(r"\s+(?:(?:\*|//|#)\s+)*")


def extract_sentences(work_directory: Path) -> list[str]:
    """Return the kernel corpus's 461k distinct sentences, then its phrases of four words or more, each shuffled."""
    sentences: dict[str, None] = {}
    phrases: dict[str, None] = {}
    for batch in pq.ParquetFile(ensure_corpus("kernel", work_directory)).iter_batches(columns=["text"]):
        for text in batch["text"].to_pylist():
            prose = COMMENT_MARKS.sub(" ", text)
            sentences.update(dict.fromkeys(SENTENCE.findall(prose)))
            phrases.update(dict.fromkeys(PHRASE.findall(SENTENCE.sub("|", prose))))
    shuffled_groups = (
        np.random.default_rng(0).permutation(np.array(list(group), object)) for group in (sentences, phrases)
    )
    return np.concatenate(list(shuffled_groups)).tolist()


def embed_texts(texts: list[str]) -> np.ndarray:
    """Return mean-pooled unit vectors of `texts`, from the quantised model."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_NAME, "tokenizer.json")).compile()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL_NAME, "onnx/model_quantized.onnx"), session_options)
    token_ids = [tokenizer.encode(text, padding=None).ids for text in texts]
    lengths = np.array(list(map(len, token_ids)))
    vectors = np.empty((len(texts), 384), np.float32)

    def iterate_batches() -> Iterator[np.ndarray]:
        """Yield the row indices of batches of about 512 tokens. The texts of a batch have equal token counts."""
        for length in np.unique(lengths):
            row_indices = np.flatnonzero(lengths == length)
            yield from np.array_split(row_indices, len(row_indices) * length // 512 + 1)

    def embed_batch(row_indices: np.ndarray) -> None:
        """Write the embeddings of `row_indices` to `vectors`."""
        ids = np.array([token_ids[row] for row in row_indices])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors[row_indices] = model.run(None, inputs)[0].mean(axis=1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(embed_batch, (rows for rows in iterate_batches() if len(rows))))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def load_cached_array(path: Path, build_array: Callable[[], np.ndarray]) -> np.ndarray:
    """Load the array at `path`, first saving the result of `build_array` there if the file is missing."""
    if not path.exists():
        temporary_path = path.with_suffix(".part.npy")
        np.save(temporary_path, build_array())
        temporary_path.rename(path)
    return np.load(path)


def load_minilm(work_directory: Path, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `row_count` vectors, and queries distributed like the first 138k. A million take half an hour to embed."""
    vectors = load_cached_array(
        work_directory / f"minilm-{row_count}.npy",
        lambda: embed_texts(extract_sentences(work_directory)[: QUERY_COUNT + row_count]),
    )
    return vectors[QUERY_COUNT:], vectors[:QUERY_COUNT]


def load_fashion_vectors(work_directory: Path) -> np.ndarray:
    """Return the Fashion-MNIST training images as float32 vectors."""
    return load_cached_array(work_directory / "fashion.npy", lambda: load_fashion_mnist("train")).astype(np.float32)


def generate_codes(row_count: int, bit_count: int = 64, radius: int = 3) -> np.ndarray:
    """Generate random packed binary codes. One in a hundred copies another, with up to `radius` bits flipped."""
    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, (row_count, bit_count // 8), np.uint8)
    copies, originals = rng.choice(row_count, (2, row_count // 100), replace=False)
    flip_mask = rng.random((len(copies), bit_count)).argsort(axis=1) < rng.integers(0, radius + 1, (len(copies), 1))
    packed[copies] = packed[originals] ^ np.packbits(flip_mask, axis=1)
    return packed
