"""The constants that only change speed or memory. Read them as `crossovers.NAME`."""

# Which summary is kept

EXACT_SIDE = 256
"""By default nothing is truncated while the table's shorter side is no longer than this."""
SCATTER_FEATURES = 2048
"""The most features for which a stream keeps its whole scatter matrix."""
DIRECT_LIMIT = 2500
"""The longest side on which a Gram matrix is decomposed whole, and not by iteration."""
DIRECT_SPARSE = 1000
"""The same for the `fit` of a sparse table."""

# Chunks and buffers

CACHED_CELLS = 1 << 16
"""The cells that fit the processor's cache."""
CHUNK_CELLS = 1 << 20
"""The cells of a long table that are worked on at once, so that temporaries stay small."""
STREAM_CELLS = 1 << 19
"""The cells of a stream that are read and centred at once."""
DEVICE_CELLS = 1 << 27
"""The cells that are worked on at once on an accelerator, where each launch is slow."""
SMALL_TABLE_CELLS = 1 << 14
"""Up to this many cells, a pass over a table costs no more than the calls around it."""
BUFFER_ROWS = 200
"""The rows that are gathered before they are taken in as one block."""
BUFFER_CELLS = 8_000_000
"""The most cells that such rows may hold."""
IMPLICIT_CENTRING_CELLS = 1 << 16
"""From this many cells, centring a table implicitly is quicker than copying it."""
THREADED_PRODUCT = 1 << 24
"""From this many multiplications, a sparse product is worth starting threads for."""
SPARSE_VECTORS = 32
"""The most vectors that one of them takes at once."""
FLOAT32_ROWS = 4096
"""The rows in each float32 product. A table needs twice as many for that to pay."""
FLOAT32_FEATURES = 64
"""It also needs this many features."""
PARALLEL_ROWS = 0.99
"""Sample rows this nearly parallel show a large offset, so implicit centring is not tried."""
SPARE_VECTORS = 64
"""The vectors that may join a basis before its pending rotation is applied."""
PENDING_COLUMNS = 24
"""The new columns that a sketch gathers before it takes them in as one block."""
PENDING_IMAGES = 256
"""The times that rows may come or go before a sketch copies its samples' side."""
BORDERED_SIZE = 24
"""Up to this size, a long stack of matrices is inverted faster by bordering than by LAPACK."""
PENDING_ROWS = 64
"""The rows that a Gram matrix gathers before it adds them in one product."""
PENDING_PAIRS = 32
"""The rank-two corrections that a Gram matrix gathers before it subtracts them in one product."""

# The route of an update

LAPACK_CELLS = 4096
"""A first block of at most this many cells goes straight to LAPACK's SVD."""
NEARLY_SQUARE = 1.5
"""So does one that is kept whole, if its sides differ by less than this factor."""
PROJECTED_ROWS = 64
"""Past this many rows, a truncating update is quicker by their Gram matrix than by projection."""
GRAM_ROWS = 256
"""The rows in each Gram matrix when a long block joins an SVD of small rank."""
LEAST_GRAM_ROWS = 128
"""The fewest such rows at any rank."""
ITERATED_ROWS = 512
"""Past this many rows, a sparse block is quicker by iteration than in parts."""
SPARSE_BLOCKS = 3
"""The Lanczos blocks that it gets. The error bound is charged for all that they leave out."""
ROW_BY_ROW_RANK = 256
"""From this rank, a few secular equations are quicker than one dense SVD."""
ROW_BY_ROW_ROWS = 4
"""How many rows count as a few."""
SQUARED_CORE_RANK = 32
"""Past this rank, `eigh` of the core matrix's square is quicker than its SVD."""
SHORT_VECTORS = 4
"""Vectors at most this many times as long as their number are cheaper to form than to imply."""

# Small solvers

SECULAR_SIZE = 16
"""From this size, the secular equation is quicker than a dense SVD."""
PROXY_SIZE = 224
"""From this size, its roots are found all together, with proxy poles."""
PROXY_RUN = 12
"""n roots are cut into √(n / this) runs, which balances near poles against proxies."""
JOINT_ITERATIONS = 8
"""The most iterations on all roots together. LAPACK finishes those that are left."""
LEFTOVER_ROOTS = 24
"""LAPACK finishes this many roots sooner than another joint iteration would."""
LANCZOS_BLOCK = 16
"""The vectors that multiply a table at once. Fewer are needed in all, but each costs more."""
LANCZOS_BLOCKS = 60
"""So many such blocks may be held before a restart."""
KEPT_PRODUCTS = 3
"""Their products with the table are kept for its other side, up to this many times the rank."""
VERY_SPARSE = 50
"""Below this many stored cells to a column, an update is quicker without keeping them."""
GUARD_VECTORS = 3
"""A read of k components carries k / 4 and this many more."""
WARM_START_RATIO = 5
"""Correcting those pays only if the matrix is this many times as large."""
TINY_SCATTER = 64
"""Below this size `eigh` is quicker in any case."""
SMALL_SCATTER = 160
"""Up to this size a product costs less than the calls around it. From random vectors, iteration
pays only if the matrix is this much larger than for a warm start."""
FLAT_SPECTRUM = 0.9
"""Nor does it pay if the first eigenvalue left out is above this share of the last wanted one."""
PRECONDITIONER_RATIO = 10
"""The older eigenvectors that precondition a read, for each one that it carries."""
MOST_CORRECTIONS = 16
"""The iterations of a read from an earlier answer, before it starts afresh."""
STALLED_RATE = 0.6
"""It does so at once if a step is more than this share of the last."""
STALE_PRECONDITIONER = 32
"""`eigh` renews it after one needless iteration for this many features: about half its own cost."""
DEVICE_EIGH_SIZE = 160
"""The least size at which a GPU's eigensolver makes up for its many launches."""
VECDOT_LENGTH = 32
"""From this row length, `vecdot` sums squares faster than `einsum`."""
UNBUFFERED_LENGTH = 128
"""From this row length, NumPy's joining of rows in its buffer costs more than it saves."""
