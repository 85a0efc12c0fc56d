"""The cost model's constants, in nanoseconds on one AVX2 core.

They are fixed, never timed, so that a plan is the same on every machine.
"""

NEGLIGIBLE_COST_NS = 2e7  # an exact search is preferred unless it costs this much more than an approximate one
VERIFY_COST_NS = 80  # fetching a pair of records to score it

# Tokens.
ENCODE_TOKEN_COST_NS = 12  # encoding one token of a text or a set
VERIFY_TOKEN_COST_NS = 3  # one token of a scored pair
RANK_TOKEN_COST_NS = 9  # ranking one token by frequency, to select a prefix
MINHASH_TOKEN_COST_NS = 0.03  # one hash function on one token
MINHASH_ROW_COST_NS = 0.8  # combining one hash into a row's key
SET_ENTRY_COST_NS = 22  # sorting one table entry and finding its bucket
PARITY_SKETCH_WORD_COST_NS = 3  # computing one word of a sketch, or copying it into a tile
PARITY_COMPARE_COST_NS = 5  # comparing two sketches during verification, without their words
PARITY_COMPARE_WORD_COST_NS = 0.4  # one word of that comparison

# Batch jobs on vectors and codes.
ENCODE_VECTOR_WORD_COST_NS = 2  # encoding one word of a vector
VERIFY_DENSE_WORD_COST_NS = 1.2  # one word of a scored pair of dense vectors or codes
VERIFY_SPARSE_WORD_COST_NS = 3.0  # one word of a scored pair of sparse vectors
DENSE_SCAN_PAIR_COST_NS = 0.2  # one pair in an exact scan, without its dimensions
L1_DIMENSION_COST_NS = 0.045  # one dimension of that pair under the L1 norm
L2_DIMENSION_COST_NS = 0.0135  # one dimension of that pair under the L2 norm
CODE_SCAN_PAIR_COST_NS = 0.08  # one pair in a bit-sliced scan, without its bits
CODE_SCAN_BIT_COST_NS = 0.0016  # one bit of that pair
SKETCH_BIT_COST_NS = 0.4  # computing one bit of a sketch, without its projection
DENSE_PRODUCT_COST_NS = 0.022  # one dimension of that projection
SPARSE_PRODUCT_COST_NS = 0.9  # one stored value of that projection
CODE_ENTRY_COST_NS = 32  # computing and sorting one table entry
CODE_ENTRY_WORD_COST_NS = 5  # masking one word of that entry's sketch and copying it into a tile
TILE_PAIR_COST_NS = 0.2  # comparing two sketches in a tile, without their words
TILE_WORD_COST_NS = 0.24  # one word of that comparison
CODE_COMPARE_COST_NS = 6  # comparing two sketches during verification
RANK_WORD_COST_NS = 25  # ranking one word of a sparse vector by frequency, to select a prefix
SCAN_TASK_COST_NS = 1.2e6  # the work that one task of a scan is given

# Queries to an index of vectors or codes.
PROBE_COST_NS = 180  # locating one bucket in one segment
PROBE_ENTRY_COST_NS = 80  # reading and filtering one entry of that bucket
SCAN_QUERY_COST_NS = 30_000  # preparing one query for a bit-sliced scan
SCAN_ROW_COST_NS = 0.45  # one row of that scan
READ_ROW_COST_NS = 2.5  # loading one row's sketch, which a block of queries shares
SPARSE_SCAN_PAIR_COST_NS = 3  # one pair in an exact scan of sparse vectors

# Forecasts: the work that a plan's cost leaves out.
ROW_COST_NS = 300  # all the per-row work of a job, apart from encoding the row's words
PAIR_COST_NS = 200  # collecting and sorting one pair of the result
POSTING_ENTRY_COST_NS = 3  # reading one posting-list entry of an inverted index
MEMORY_BYTE_COST_NS = 0.8  # the operating system zeroing one byte of memory, mostly on one thread
SCRATCH_BYTE_COST_NS = 1.5  # the operating system writing one byte of a scratch file, mostly on one thread
