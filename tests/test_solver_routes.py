"""Every route that can take a block gives LAPACK's SVD, and a basis is a value."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, count
from threading import Barrier

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from livepca._linalg import crossovers, routes, update
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import ImplicitlyCentred, to_dense
from livepca._linalg.stacks import shifted_inverses
from livepca._linalg.svd import SVD, Update
from livepca._linalg.truncation import Truncation

SPECTRA = {
    "flat": lambda n: np.linspace(2, 1, n),
    "tied": lambda n: np.repeat([3.0, 2.0, 1.0], n)[::3],
    "twelve decades": lambda n: np.logspace(0, -12, n),
    "deficient": lambda n: np.linspace(2, 1, n) * (np.arange(n) <= n // 3),
}
# Rows already held, rows appended, and their length.
SHAPES = [
    (0, 1, 6),
    (0, 30, 30),
    (0, 90, 20),
    (0, 20, 90),
    (5, 1, 40),
    (40, 1, 200),
    (60, 1, 30),
    (240, 1, 260),
    (40, 3, 50),
    (40, 70, 300),
    (25, 120, 60),
]


def orthonormal(rng, rank, length):
    return np.linalg.qr(rng.standard_normal((length, rank)))[0].T


def table_with(rng, shape, spectrum):
    rank = min(shape)
    return orthonormal(rng, rank, shape[0]).T * spectrum(rank) @ orthonormal(rng, rank, shape[1])


def lapack_svd(rows, with_left=True):
    left, values, right = np.linalg.svd(rows, full_matrices=False)
    real = values > 1e-14 * values[:1]
    return SVD(Basis(left.T[real]) if with_left else None, values[real], Basis(right[real]))


def implicitly_centred(rng, rows, container):
    column, row = rng.random(len(rows)), rng.random(rows.shape[1]) * np.abs(rows).mean()
    return ImplicitlyCentred(container(rows + np.outer(column, row)), column, row)


def appended_by(route, monkeypatch, matrix, block, truncation):
    monkeypatch.setattr(update, "choose_route", lambda *_: route)
    return update.append(matrix, Update(block), truncation)


def routes_for(held):
    return [routes.by_projection, routes.by_scatter, routes.by_gram] + [routes.by_lapack] * (
        not held
    )


def assert_is_svd(result, table, accuracy=1e-10):
    """Hold the result against the table's leading triplets, which need not be unique."""
    values, right = result.values, result.right.vectors()
    expected = np.linalg.svd(table, compute_uv=False)
    tolerance = accuracy * expected[0]
    assert_allclose(values, expected[: len(values)], atol=tolerance, rtol=0)
    assert_allclose(right @ right.T, np.eye(len(values)), atol=1e-10)
    assert_allclose(right @ table.T @ table, values[:, None] ** 2 * right, atol=tolerance)
    if result.left is not None:
        left = result.left.vectors()
        assert_allclose(left @ left.T, np.eye(len(values)), atol=1e-10)
        assert_allclose(left @ table, values[:, None] * right, atol=tolerance)
    return expected[len(values) :]


@pytest.mark.parametrize("form", [None, np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("with_left", [True, False])
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(("held", "added", "length"), SHAPES)
def test_exact_routes_agree(rng, monkeypatch, held, added, length, spectrum, with_left, form):
    table = table_with(rng, (held + added, length), SPECTRA[spectrum])
    block = table[held:] if form is None else implicitly_centred(rng, table[held:], form)
    matrix, scatters = lapack_svd(table[:held], with_left), []
    for route in routes_for(held):
        result, lost = appended_by(route, monkeypatch, matrix, block, Truncation())
        assert lost == 0
        assert (assert_is_svd(result, table) < 1e-10).all()
        scatters.append(result.rows().T @ result.rows())
    for one, other in combinations(scatters, 2):
        assert_allclose(one, other, atol=1e-10)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(("held", "added", "length"), SHAPES[1:])
def test_truncating_routes_agree(rng, monkeypatch, held, added, length, spectrum):
    table = table_with(rng, (held + added, length), SPECTRA[spectrum])
    matrix = lapack_svd(table[:held])
    for route in routes_for(held):
        result, lost = appended_by(route, monkeypatch, matrix, table[held:], Truncation(4))
        # Truncating a scatter matrix cuts among directions that squaring has blurred.
        blurs = route is routes.by_scatter and spectrum == "twelve decades"
        rest = assert_is_svd(result, table, lost**0.5 if blurs else 1e-10)
        assert len(result.values) <= 4
        assert lost == pytest.approx(rest[0] ** 2, abs=1e-12)


@pytest.mark.parametrize("held", [0, 8])
@pytest.mark.parametrize("limit", [0, 1000])
def test_the_sparse_iteration_finds_a_low_rank_and_owns_up_to_the_rest(
    rng, monkeypatch, held, limit
):
    monkeypatch.setattr("livepca._linalg.crossovers.VERY_SPARSE", limit)
    table = table_with(rng, (held + 100, 150), lambda n: np.where(np.arange(n) < 6, 1.0, 1e-3))
    block = implicitly_centred(rng, table[held:], scipy.sparse.csr_array)
    matrix = lapack_svd(table[:held])
    result, lost = appended_by(routes.by_iteration, monkeypatch, matrix, block, Truncation(6))
    rest = assert_is_svd(result, np.vstack([table[:held], to_dense(block)]))
    assert rest @ rest <= lost <= rest @ rest + 1e-10


@pytest.mark.parametrize(
    ("held", "shape", "rank", "sparse", "expected"),
    [
        (0, (20, 10), None, False, routes.by_lapack),
        (0, (100, 90), None, False, routes.by_lapack),
        (10, (500, 90), None, False, routes.by_scatter),
        (10, (1, 90), None, False, routes.by_projection),
        (10, (100, 900), None, False, routes.by_projection),
        (10, (100, 900), 10, False, routes.by_gram),
        (10, (600, 900), 10, True, routes.by_iteration),
    ],
)
def test_each_route_is_chosen_for_its_case(rng, held, shape, rank, sparse, expected):
    matrix, block = lapack_svd(rng.random((held, shape[1]))), rng.random(shape)
    block = implicitly_centred(rng, block, scipy.sparse.csr_array) if sparse else block
    assert update.choose_route(matrix, Update(block), Truncation(rank)) is expected


@pytest.mark.parametrize(
    "crossover", ["SECULAR_SIZE", "PROXY_SIZE", "SHORT_VECTORS", "SPARE_VECTORS"]
)
@pytest.mark.parametrize("value", [3, 30, 1000])
def test_a_crossover_changes_no_result(rng, monkeypatch, crossover, value):
    monkeypatch.setattr(
        crossovers, crossover, max(value, 30) if crossover == "PROXY_SIZE" else value
    )
    table, matrix = rng.standard_normal((90, 70)), SVD.empty(70)
    for row in table:
        matrix = update.append(matrix, Update(row[None]), Truncation())[0]
    assert not len(assert_is_svd(matrix, table))


def with_everything_pending(rng):
    """Return a basis that has been rotated, lengthened and shortened, and its cells."""
    stored, extra, rotation = rng.random((5, 400)), rng.random((5, 3)), orthonormal(rng, 5, 5)
    kept = np.delete(np.arange(403), [0, 17, 401])
    basis = Basis(stored).copied().lengthened(rotation, Basis(extra)).taken(kept)
    return basis, np.hstack([rotation @ stored, extra])[:, kept]


def extended(basis, row):
    return basis.joined(np.eye(len(basis) + 1), row[None])


def test_reading_a_basis_changes_nothing(rng):
    basis, cells = with_everything_pending(rng)
    before, block = pickle.dumps(basis), rng.random((2, 400))
    assert_allclose(basis.vectors(), cells, atol=1e-14)
    assert_allclose(basis.vectors(1), cells[:1], atol=1e-14)
    assert_allclose(basis.at(np.array([399, 0, 20])), cells[:, [399, 0, 20]], atol=1e-14)
    assert_allclose(basis.combine(block[:, :5]), block[:, :5] @ cells, atol=1e-13)
    for start in 0, 100, 398, 399:
        found = basis.coordinates(block[:, start:], start)
        assert_allclose(found, block[:, start:] @ cells[:, start:].T, atol=1e-12)
    applied = basis.applied()
    assert applied is not basis
    assert applied.applied() is applied
    assert pickle.dumps(basis) == before


def test_bases_that_share_a_buffer_can_be_extended_from_two_threads(rng):
    together, rows = Barrier(2, timeout=30), orthonormal(rng, 2, 400)
    bases = [with_everything_pending(rng) for _ in range(200)]

    def extend_all(row):
        results = []
        for basis, _ in bases:
            together.wait()
            results.append(extended(extended(basis, row), -row))
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            outcomes = list(pool.map(extend_all, rows))
    finally:
        sys.setswitchinterval(interval)
    for row, results in zip(rows, outcomes, strict=True):
        for (basis, cells), result in zip(bases, results, strict=True):
            assert_allclose(result.vectors(), np.vstack([cells, row, -row]), atol=1e-13)
            assert_allclose(basis.vectors(), cells, atol=1e-13)


def test_a_basis_can_be_extended_at_any_line_of_another_extension(rng):
    """This is every way in which a second thread or an interrupt can fall between two lines."""
    rows = rng.random((2, 400))
    for moment in count():
        (basis, cells), lines, others = with_everything_pending(rng), count(), []
        before = basis.vectors()

        def intrude(*_, basis=basis, moment=moment, lines=lines, others=others):
            if next(lines) == moment:
                others.append(extended(basis, rows[1]))
            return intrude

        tracer = sys.gettrace()
        sys.settrace(intrude)
        try:
            first = extended(basis, rows[0])
        finally:
            sys.settrace(tracer)
        if not others:
            break
        assert_allclose(first.vectors(), np.vstack([cells, rows[0]]), atol=1e-13)
        assert_allclose(others[0].vectors(), np.vstack([cells, rows[1]]), atol=1e-13)
        assert_array_equal(basis.vectors(), before)
    assert moment > 20


@pytest.mark.parametrize("shape", [(3, 4), (1500, 0), (1500, 1), (1500, 9), (500, 30)])
@pytest.mark.parametrize("scale", [1e-3, 5.0, 1e4])
def test_a_stack_is_inverted_as_by_lapack(rng, shape, scale):
    roots = scale * rng.standard_normal((*shape, 3))
    matrices = roots @ roots.mT
    given, expected = matrices.copy(), np.linalg.inv(matrices + np.eye(shape[1]))
    np.testing.assert_allclose(shifted_inverses(matrices), expected, atol=1e-10)
    np.testing.assert_array_equal(matrices, given)
