"""The benchmark inputs, each built once as a Parquet file with the columns `id` and `text`."""

import gzip
import io
import itertools
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string()})
VOCABULARY_SIZE = 50_000


def download_package_files(package: str) -> Iterator[tuple[str, bytes]]:
    """Download the Debian `package`, without installing it, and iterate over its regular files."""
    with tempfile.TemporaryDirectory() as download_directory:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=download_directory, check=True, capture_output=True)
        (deb_path,) = Path(download_directory).iterdir()
        archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", deb_path], check=True, capture_output=True).stdout
    return iterate_archive_files(archive)


def iterate_archive_files(archive: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each regular file in the tar `archive`."""
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|*") as tar:
        for member in tar:
            if member.isreg():
                yield member.name, tar.extractfile(member).read()


def decode_utf8_files(files: Iterable[bytes]) -> Iterator[str]:
    """Yield the text of each of `files`, skipping those that are not valid UTF-8."""
    for content in files:
        try:
            yield content.decode()
        except UnicodeDecodeError:
            continue


def load_kernel_files() -> Iterator[str]:
    """Yield every UTF-8 file of 1 to 65,536 bytes in two releases of Linux."""
    for package in ("linux-source-6.1", "linux-source-6.12"):
        (source,) = (content for name, content in download_package_files(package) if name.endswith(f"{package}.tar.xz"))
        yield from decode_utf8_files(
            content for _, content in iterate_archive_files(source) if 1 <= len(content) <= 65_536
        )


def load_gcc_files() -> list[str]:
    """Return every UTF-8 file of 1 to 65,536 bytes in GCC 12, with its test suite, in random order."""
    (source,) = (content for name, content in download_package_files("gcc-12-source") if name.endswith("dfsg.tar.xz"))
    files = list(
        decode_utf8_files(content for _, content in iterate_archive_files(source) if 1 <= len(content) <= 65_536)
    )
    return [files[row] for row in np.random.default_rng(0).permutation(len(files))]


def load_gcc_lines() -> Iterator[str]:
    """Return the first ten million non-blank lines of GCC 12, in random order."""
    (source,) = (content for name, content in download_package_files("gcc-12-source") if name.endswith("dfsg.tar.xz"))
    texts = decode_utf8_files(content for _, content in iterate_archive_files(source))
    lines = list(itertools.islice((line for text in texts for line in text.split("\n") if line.strip()), 10_000_000))
    return (lines[row] for row in np.random.default_rng(0).permutation(len(lines)))


def load_manual_pages(*packages: str) -> list[str]:
    """Return the manual pages of `packages`, repeated to about 100 MB so that a run is long enough to time."""
    files = itertools.chain.from_iterable(map(download_package_files, packages))
    pages = list(decode_utf8_files(gzip.decompress(content) for name, content in files if "/share/man/" in name))
    return pages * (100_000_000 // sum(len(page.encode()) for page in pages))


def load_fashion_mnist(split: str) -> np.ndarray:
    """Return the images of `split` ("train" or "t10k"), as rows of 784 pixels."""
    (content,) = (
        content for name, content in download_package_files("dataset-fashion-mnist") if f"{split}-images" in name
    )
    return np.frombuffer(gzip.decompress(content), np.uint8, offset=16).reshape(-1, 784)


def generate_word_ids(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Return an array of `shape` with uniformly random word ids."""
    return np.random.default_rng(seed).integers(0, VOCABULARY_SIZE, shape, dtype=np.int32)


def render_texts(rows: Iterable[np.ndarray]) -> Iterator[str]:
    """Convert `rows` of word ids to texts, with a synthetic word of 3 to 9 letters for each id."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (VOCABULARY_SIZE, 9), dtype=np.uint8)
    vocabulary = np.array([bytes(word[: rng.integers(3, 10)]).decode() for word in letters], dtype=object)
    return (" ".join(vocabulary[row]) for row in rows)


def generate_short_texts(row_count: int = 5_000_000) -> Iterator[str]:
    """Generate texts of 8 to 16 Zipf-distributed words. A tenth copy another row, half of those with a word added."""
    rng = np.random.default_rng(1)
    word_ids = (rng.zipf(1.2, (row_count, 17)) % VOCABULARY_SIZE).astype(np.int32)
    lengths = rng.integers(8, 17, row_count)
    copies, originals = rng.choice(row_count, (2, row_count // 10), replace=False)
    word_ids[copies] = word_ids[originals]
    lengths[copies] = lengths[originals] + rng.integers(0, 2, row_count // 10)
    return render_texts(row[:length] for row, length in zip(word_ids, lengths, strict=True))


def generate_unrelated_texts(row_count: int, word_count: int) -> Iterator[str]:
    """Generate `row_count` independent random texts of `word_count` words."""
    return render_texts(generate_word_ids((row_count, word_count), 2))


def generate_documents(row_count: int) -> Iterator[str]:
    """Generate `row_count` independent random texts of 50 to 250 words."""
    lengths = np.random.default_rng(9).integers(50, 251, row_count)
    return render_texts(
        row[:length] for row, length in zip(generate_word_ids((row_count, 250), 10), lengths, strict=True)
    )


def repeat_template(row_count: int, word_count: int = 300) -> np.ndarray:
    """Return `row_count` copies of one random row of `word_count` word ids."""
    return np.tile(generate_word_ids((word_count,), 3), (row_count, 1))


def generate_identical_texts(row_count: int, word_count: int) -> Iterator[str]:
    """Generate `row_count` copies of one text of `word_count` words."""
    return render_texts(repeat_template(row_count, word_count))


def generate_edited_texts(row_count: int, edit_count: int) -> Iterator[str]:
    """Generate copies of one text, each with `edit_count` words replaced at random positions."""
    word_ids = repeat_template(row_count)
    positions = np.random.default_rng(4).integers(0, 300, (row_count, edit_count))
    np.put_along_axis(word_ids, positions, generate_word_ids((row_count, edit_count), 5), axis=1)
    return render_texts(word_ids)


def generate_unique_block_texts(row_count: int) -> Iterator[str]:
    """Generate copies of one text, each with the same span of 70 words replaced by random words."""
    word_ids = repeat_template(row_count)
    word_ids[:, 100:170] = generate_word_ids((row_count, 70), 6)
    return render_texts(word_ids)


def generate_slot_texts(row_count: int) -> Iterator[str]:
    """Generate copies of a template with 16 slots, each filled from a separate list of 20 words."""
    word_ids = repeat_template(row_count)
    slot_choices = generate_word_ids((16, 20), 7)
    word_ids[:, 10:298:18] = slot_choices[np.arange(16), np.random.default_rng(8).integers(0, 20, (row_count, 16))]
    return render_texts(word_ids)


CORPUS_GENERATORS = {
    "kernel": load_kernel_files,
    "gcc": load_gcc_files,
    "gcc-lines": load_gcc_lines,
    "chinese": partial(load_manual_pages, "manpages-zh"),
    "european": partial(load_manual_pages, "manpages-fr", "manpages-pl"),
    "short": generate_short_texts,
    "small": partial(generate_short_texts, 1_000),
    "unrelated-1m": partial(generate_unrelated_texts, 1_000_000, 50),
    "documents-1m": partial(generate_documents, 1_000_000),
    "identical-1m": partial(generate_identical_texts, 1_000_000, 50),
    "unrelated-200k": partial(generate_unrelated_texts, 200_000, 300),
    "one-edit-200k": partial(generate_edited_texts, 200_000, 1),
    "unrelated-100k": partial(generate_unrelated_texts, 100_000, 300),
    "unique-block-100k": partial(generate_unique_block_texts, 100_000),
    "scattered-edits-100k": partial(generate_edited_texts, 100_000, 9),
    "slots-100k": partial(generate_slot_texts, 100_000),
}


def ensure_corpus(name: str, work_directory: Path) -> Path:
    """Return the path of corpus `name`, building the file if it is missing. Row groups hold about 32 MB of text."""
    path = work_directory / f"{name}.parquet"
    if not path.exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        texts = pa.array(list(CORPUS_GENERATORS[name]()), pa.string())
        table = pa.table([np.arange(len(texts)), texts], schema=SCHEMA)
        temporary_path = path.with_suffix(".part")
        pq.write_table(table, temporary_path, row_group_size=max(1, len(texts) * 32_000_000 // texts.nbytes))
        temporary_path.rename(path)
    return path
