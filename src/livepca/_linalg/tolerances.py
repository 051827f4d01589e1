"""The constants on which exactness rests. Those that only change speed are in `crossovers`.

Below, σ₁ is the largest singular value and λ = σ² an eigenvalue of a Gram or scatter matrix.
"""

from livepca._types import EPS

ACCURACY = 1e-10
"""The promise: an exact model's singular values lie within this share of σ₁ of the batch's."""

# Rounding

NEGLIGIBLE = 90 * EPS
"""A singular value below this share of σ₁ is the rounding of earlier updates, and is dropped."""
SUM_ROUNDING = 64 * EPS
"""The relative error of a long sum of squares, which a bound must allow for."""
GRAM_NOISE = 16 * EPS
"""The error of any computed eigenvalue of a Gram matrix, as a share of λ₁."""
CONSTANT_SPREAD = 32 * EPS
"""A standard deviation below this share of the mean is rounding, and the feature a constant."""
MEAN_ROUNDING = EPS / 4
"""Neighbouring floats differ by at least twice this share, so no smaller spread can be stored."""
LEAST_SPREAD = ACCURACY**5
"""A smaller spread counts as none, so that its square times a tiny weight does not underflow."""
LARGEST_VALUE = 1e140
"""The largest cell: 1e28 squares of it can be summed before float64 overflows."""
SAME_TABLE = 1e4 * ACCURACY
"""Tables this close are the same: one may have gone through float32 (eps 1.2e-7) or text."""

# Squaring

GRAM_EXACT = (5 * EPS / ACCURACY) ** 2
"""The least λ/λ₁ at which an error of 10·eps·λ₁ in λ moves √λ by no more than ACCURACY·σ₁."""
GRAM_ORTHOGONAL = 5 * EPS / ACCURACY
"""The least λ/λ₁ for deriving u = Av/σ, which loses eps·λ₁/λ of orthogonality: ACCURACY/5."""
GRAM_UPDATABLE = 128 * EPS / ACCURACY
"""The same for vectors that an exact model goes on from, so that 128 such losses may add up."""
GRAM_LOSS = 1e-3
"""The share of the worst case eps·λ₁/λ that is booked as lost orthogonality: errors are random."""
SPARSE_ROW_ENERGY = 100 * GRAM_EXACT
"""A block is squared whole only if its median row holds this share of the energy, or it blurs."""
LARGEST_MEAN_SHARE = 1 - 2**-4
"""If a column's mean holds more of its energy, centring after squaring would cancel four bits."""
LARGEST_SPARSE_MEAN_SHARE = 0.5
"""The same for a sparse column, whose sums round more. Past it, most of its cells are stored."""
LARGEST_OFFSET = 100.0
"""Means within this many standard deviations cost two digits if subtracted after a product."""

# Products in float32

FLOAT32_ACCURACY = 1e-6
"""The promise for them: singular values within this share of σ₁."""
FLOAT32_VARIANCE = 1e-3
"""And every variance within this share of itself."""
FLOAT32_ROUNDING = 1e-6
"""A limit on the error of a correlation matrix, as a share of its longest row: 8 times eps."""
FLOAT32_BIAS = 3e-7
"""The most by which its diagonal may be off, on the whole. Unbiased rounding gives a third."""
FLOAT32_LEAST_EIGENVALUE = 1e-5
"""The least λ/λ₁ that a truncated SVD may carry or leave out, for an iteration to find it."""
FLOAT32_OFFSET = 4.0
"""Means within this many standard deviations may be subtracted after such a product."""
FLOAT32_LEAST_SQUARE = 1e-25
"""Below this mean square, the products of a feature's smaller cells would underflow."""
FLOAT32_ENERGY = 1e20
"""A table whose sum of squares is within this factor of 1 is safe from overflow and underflow."""

# Orthogonality

ORTHOGONALITY_LIMIT = 256.0
"""The loss of orthogonality, in units of eps, past which it is restored: under ACCURACY/1000."""
EXACT_GROWTH = 10.0
"""How much one Gram–Schmidt pass may cancel. It then loses growth²·eps of orthogonality."""
TRUNCATED_GROWTH = 20 * EXACT_GROWTH
"""The same for a model that truncates, which can afford to lose ACCURACY/10."""
GRAM_SCHMIDT_PASSES = 8
"""Each pass gains at least half of the digits, so one that needs more has been given NaN."""
CENTRING_LEAK = (ACCURACY / 1000) ** 2
"""The squared overlap of the sample-side vectors with the centring vector that may stay."""
LARGEST_LEAK = 0.5
"""Projecting out a larger one would cancel more than a bit, so the SVD is worked out afresh."""
LEAKY_VALUE = 1e-3
"""The overlap is eps·σ₁/σ, so it is looked for only if some σ lies below this share of σ₁."""
GRADED_WEIGHTS = LEAKY_VALUE**2
"""A sample below this share of the largest weight needs relative, not absolute, accuracy."""
LEAST_WEIGHT = LEAST_SPREAD**3
"""The least weight of a sample. It counts for nothing, yet its square does not underflow."""

# Removals

LEAST_REMAINING = 2**-2
"""The share of every direction that a subtraction must leave, to cancel two bits at most."""
MOST_CANCELLATION = ACCURACY**-0.5
"""How much larger than the rest a removed part may be: eps times this is still within ACCURACY."""
REMOVAL_NOISE = 2e3 * EPS
"""What a removal leaves in a constant feature, as a share of the largest σ₁ so far."""
SUBTRACTION_NOISE = (3 * SUM_ROUNDING) ** 0.5
"""The spread that subtracting sums of squares leaves in a constant, as a share of the old one."""
WEIGHTLESS = (NEGLIGIBLE * MOST_CANCELLATION) ** 2
"""Below this share of all weight, what is dropped as NEGLIGIBLE may be 1e-5 of a sample or more."""

# The secular equation

DEFLATION = 8 * EPS
"""Beside the largest entry, a smaller weight or gap between poles is zero, as in LAPACK."""
ROOT_STEP = 7 * EPS**0.5
"""A root has converged after a relative step this small, since the next would be its square."""
PROXY_POLES = 22
"""This many proxy poles match any pole beyond PROXY_REACH to 5·eps."""
PROXY_REACH = 1.5
"""With a run's squared roots scaled to lie between −1 and 1, a pole beyond ± this is far."""

# Truncation and iteration

EXTRA_RANK = 68
"""For k components, 3k directions and this many more are carried."""
STEEP_EXTRA_RANK = 24
"""If the spectrum falls steeply after them, 2k and this many more will do."""
STEEP_FALL = 0.15
"""A value below this share of the last wanted one barely disturbs it: its square is 2% of that."""
FIT_RESIDUAL = 3e-3
"""`fit` iterates until ‖Gv − λv‖ is below this share of λ. A value's error is about its square."""
REFINE_RESIDUAL = 1e-6
"""The same for `refine`, and for a table that is small enough for that to cost little."""
READ_RESIDUAL = 10 * ACCURACY
"""The same for the first read of a scatter matrix."""
MOST_ITERATIONS = 400
"""Lanczos stops after this many blocks. The error estimate then says how far it has come."""
LEAST_EIGENVALUE = 100 * GRAM_EXACT
"""Below this share of λ₁, an iteration's rounding could move a value by more than ACCURACY."""
LARGEST_ITERATED = 1e100
"""The largest entry of a matrix whose products can be squared, as Gram–Schmidt does."""
VECTOR_ERROR = 5e-8
"""A read that starts from an earlier one stops when its vectors are about this near the truth."""
FIRST_VECTOR_GAIN = 20.0
"""The first must be this much nearer, so that no residual passes a few times 1e-9·λ₁."""
FASTEST_RATE = 0.02
"""It assumes that a step leaves at least this share of the error."""
FILTER_GROWTH = 1e-3 / EPS
"""How much a polynomial may favour λ₁ over the last vector, which then keeps three digits."""
LEAST_OVERLAP = 1e-3
"""A standard normal vector has less than this of a given direction in one case of a thousand."""
BORDERED_CONDITION = 1e4
"""Inversion by bordering loses the square of the condition number, and stops at this one."""
