"""Other ways to join and search vectors, each on every core. A join returns its pairs as two arrays."""

import numpy as np

BLOCK_ROWS = 2048


def join_with_gemm(vectors: np.ndarray, measure: str, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Self-join `vectors` by brute force in float32, over the upper triangle. Cosine normalises them first."""
    if measure == "cosine":
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        norm_terms = None
    else:
        norm_terms = np.einsum("ij,ij->i", vectors, vectors) / 2 - np.float32(threshold**2 / 4)
    pair_blocks = []
    for left_start in range(0, len(vectors), BLOCK_ROWS):
        for right_start in range(left_start, len(vectors), BLOCK_ROWS):
            products = vectors[left_start : left_start + BLOCK_ROWS] @ vectors[right_start : right_start + BLOCK_ROWS].T
            if norm_terms is not None:
                products -= norm_terms[right_start : right_start + BLOCK_ROWS]
            min_product = (
                np.float32(threshold) if norm_terms is None else norm_terms[left_start : left_start + BLOCK_ROWS, None]
            )
            left, right = np.divmod(np.flatnonzero(products >= min_product), products.shape[1])
            pair_blocks.append((left_start + left, right_start + right))
    return filter_upper_triangle(*map(np.concatenate, zip(*pair_blocks, strict=True)))


def search_brute_force(rows: np.ndarray, queries: np.ndarray, measure: str, k: int) -> np.ndarray:
    """Return the indices of the `k` nearest `rows` to each of `queries`, by faiss's exact search."""
    import faiss

    if measure == "hamming":
        return faiss.knn_hamming(queries, rows, k)[1]
    return faiss.knn(queries, rows, k, {"cosine": faiss.METRIC_INNER_PRODUCT, "euclidean": faiss.METRIC_L2}[measure])[1]


def filter_upper_triangle(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs with `left < right`."""
    return left[left < right], right[left < right]


def join_by_range_search(index, rows: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Self-join `rows` by a range search of the faiss `index`, which contains them."""
    offsets, _, right = index.range_search(rows, radius)
    return filter_upper_triangle(np.repeat(np.arange(len(rows)), np.diff(offsets).astype(np.int64)), right)


def build_faiss_ivf(vectors: np.ndarray):
    """Return an inner-product IVF index of `vectors` that probes 4 of its 512 lists."""
    import faiss

    index = faiss.index_factory(vectors.shape[1], "IVF512,Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    index.nprobe = 4
    return index


def join_codes_with_faiss(codes: np.ndarray, radius: int, *, hashed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Self-join `codes` within Hamming `radius`, by multi-index hashing if `hashed`, or else by a scan."""
    import faiss

    bit_count = 8 * codes.shape[1]
    index = (
        faiss.IndexBinaryMultiHash(bit_count, radius + 1, bit_count // (radius + 1))
        if hashed
        else faiss.IndexBinaryFlat(bit_count)
    )
    index.add(codes)
    return join_by_range_search(index, codes, radius + 1)  # its radius is exclusive


def join_manhattan_with_sklearn(vectors: np.ndarray, radius: float, query_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs within Manhattan `radius` whose left row is among the first `query_count`."""
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(radius=radius, metric="manhattan", n_jobs=-1).fit(vectors)
    return filter_upper_triangle(*model.radius_neighbors_graph(vectors[:query_count]).nonzero())


def build_faiss_lsh(rows: np.ndarray):
    """Index `rows`, and return a search function of the queries and the candidates to refine, in tens."""
    import faiss

    index = faiss.IndexRefineFlat(faiss.IndexLSH(rows.shape[1], 512))
    index.train(rows)
    index.add(rows)
    parameters_class = faiss.IndexRefineSearchParameters
    return lambda queries, factor, k=10: index.search(queries, k, params=parameters_class(k_factor=factor * 10 / k))[1]


def build_hnsw(rows: np.ndarray):
    """Index `rows`, and return a search function of the queries and `ef`."""
    import hnswlib

    index = hnswlib.Index("ip", rows.shape[1])
    index.init_index(len(rows), M=16, ef_construction=100)
    index.add_items(rows)

    def search_index(queries: np.ndarray, ef: int, k: int = 10) -> np.ndarray:
        """Return the indices of the `k` nearest rows to each of `queries`."""
        index.set_ef(ef)
        return index.knn_query(queries, k)[0]

    return search_index
