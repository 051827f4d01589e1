"""Arrays on a device give the batch result, stay on their device, and come back as their kind.

array-api-strict's second device stands in for a GPU: it refuses to mix with host arrays.
"""

import pickle
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import array_api_compat
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches, excess_error, low_rank, with_spectrum

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._linalg import device
from livepca._linalg.device import to_numpy
from livepca._stores.sketch import PROBES


@dataclass
class Library:
    xp: Any
    place: Any

    def send(self, values):
        return self.xp.asarray(np.array(values), device=self.place)

    def receive(self, array):
        """Return a result on the host, having checked that it was on this device."""
        example = self.send([0.0])
        assert type(array) is type(example)
        assert array_api_compat.device(array) == array_api_compat.device(example)
        return to_numpy(array)


class OnHost:
    """A model as the oracle reads it."""

    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        return to_numpy(getattr(self.model, name))


class OnHostWithCodes(OnHost):
    codes_ = property(lambda self: to_numpy(self.model.codes_))


def check(model, X, weights=None, *, exact=True):
    reader = OnHostWithCodes if isinstance(model, AutoAssociator) else OnHost
    assert_matches(reader(model), X, weights, exact=exact)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def strict():
    xp = pytest.importorskip("array_api_strict")
    return Library(xp, xp.Device("device1"))


@pytest.fixture(params=["strict", "torch", "torch on a GPU", "cupy"])
def library(request):
    if request.param == "strict":
        return request.getfixturevalue("strict")
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        return Library(array_api_compat.array_namespace(cupy.empty(0)), cupy.cuda.Device())
    torch = request.getfixturevalue("torch")
    if request.param != "torch" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return Library(torch, "cpu" if request.param == "torch" else "cuda")


@pytest.fixture
def transfers(monkeypatch):
    """The shape of everything that passes between the host and a device."""
    shapes, fetch, native = [], device._fetch, device.Device.native

    def fetching(array):
        shapes.append(tuple(array.shape))
        return fetch(array)

    def sending(self, operand):
        if isinstance(operand, np.ndarray):
            shapes.append(operand.shape)
        return native(self, operand)

    monkeypatch.setattr(device, "_fetch", fetching)
    monkeypatch.setattr(device.Device, "native", sending)
    return shapes


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (700, 12), (30, 500), (90, 80), (900, 200)])
def test_fit_and_a_stream_are_exact(library, estimator, rng, shape, standardize):
    X = low_rank(rng, *shape, 3, 0.1) + 1000
    whole, stream = (estimator(3, standardize=standardize) for _ in range(2))
    whole.fit(library.send(X))
    for rows in np.split(X, [1, 3, len(X) // 2 + 2]):
        stream.partial_fit(library.send(rows))
    for model in whole, stream:
        check(model, X)
        expected = ((X - X.mean(axis=0)) / to_numpy(model.scale_)) @ to_numpy(model.components_).T
        assert_allclose(library.receive(model.transform(library.send(X))), expected, atol=1e-9)


def test_tiny_singular_values_survive(library, estimator, rng):
    X = with_spectrum(rng, 5000, np.logspace(0, -9, 10))
    check(estimator(10).fit(library.send(X[:300])).partial_fit(library.send(X[300:])), X)


def test_features_and_samples_arrive_in_turn(library, rng):
    X = rng.standard_normal((420, 110))
    model = AutoAssociator().fit(library.send(X[:400, :5]))
    for column in range(5, 80):
        model.add_features(library.send(X[:400, column]))
    model.partial_fit(library.send(X[400:, :80])).add_features(library.send(X[:, 80:]))
    check(model, X)


@pytest.mark.parametrize("shape", [(900, 300), (700, 2200)])
def test_a_truncated_model_keeps_its_bound(library, estimator, rng, shape):
    X = low_rank(rng, *shape, 8, 0.3)
    model = estimator(5, rank=30)
    for rows in np.split(X, [20, 620]):
        model.partial_fit(library.send(rows))
    check(model, X, exact=False)
    assert excess_error(OnHost(model), X) < 1e-5
    assert excess_error(OnHost(model.refine(library.send(X))), X) < 1e-9


def test_a_table_that_is_large_both_ways_is_iterated_on(strict, rng, monkeypatch):
    monkeypatch.setattr("livepca._linalg.crossovers.DIRECT_LIMIT", 100)
    X = low_rank(rng, 400, 300, 8, 0.3)
    model = AutoAssociator(5, rank=30).fit(strict.send(X))
    check(model, X, exact=False)
    assert excess_error(OnHost(model), X) < 1e-5


def test_nothing_as_long_as_the_samples_moves_when_features_arrive(strict, rng, transfers):
    X = strict.send(low_rank(rng, 3000, 300, 8, 0.3))
    model = AutoAssociator(5, rank=20).fit(X[:, :100])
    for column in range(100, 170):
        model.add_features(X[:, column])
    model.add_features(X[:, 170:180]).add_features(X[:, 180:]).transform(X)
    assert transfers
    assert not [shape for shape in transfers if max(shape, default=0) >= 3000]


@pytest.mark.parametrize(("shape", "size"), [((6000, 40), 2000), ((900, 4200), 300)])
def test_only_vectors_and_cores_move_in_a_stream(strict, estimator, rng, transfers, shape, size):
    X, model = strict.send(low_rank(rng, *shape, 8, 0.3)), estimator(5, rank=40)
    for start in range(0, shape[0], size):
        model.partial_fit(X[start : start + size, :])
    assert transfers
    assert not [s for s in transfers if len(s) == 2 and min(s) > PROBES and max(s) >= 2000]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_results_are_of_the_input_s_kind_and_precision(library, rng, dtype):
    X = (10 * low_rank(rng, 300, 6, 3, 0.1) + 10_000).astype(dtype)
    model, reference, rows = AutoAssociator(3, whiten=True), AutoAssociator(3, whiten=True), X[:9]
    reads = [
        lambda m, send: m.fit_transform(send(X)),
        lambda m, send: m.transform(send(rows)),
        lambda m, send: m.transform([send(rows), send(rows)]),
        lambda m, send: m.inverse_transform(send(rows[:, :3])),
        lambda m, send: m.reconstruct(send(rows)),
        lambda m, send: m.denoise(send(rows)),
        lambda m, send: m.score_samples(send(rows)),
        lambda m, send: m.walk_forward(send(rows), 4),
        lambda m, send: m.get_covariance(),
        lambda m, send: m.components_,
        lambda m, send: m.singular_values_,
        lambda m, send: m.mean_,
        lambda m, send: m.codes_,
        lambda m, send: m.n_known_,
    ]
    for read in reads:
        result, expected = library.receive(read(model, library.send)), read(reference, np.array)
        assert result.dtype == expected.dtype
        digits = 1e-6 if dtype == np.float32 else 1e-9
        assert_allclose(result, expected, atol=digits * np.abs(expected).max())


def test_input_and_attributes_share_nothing_with_the_model(library, estimator, rng):
    X = rng.standard_normal((310, 6))
    for window in None, 400:
        model = estimator(3, window=window)
        for rows in np.split(X, [300, 301]):
            sent = library.send(rows)
            model.partial_fit(sent)
            assert_array_equal(to_numpy(sent), rows)
            sent[...] = 0.0
        model.components_[...] = model.mean_[...] = 0.0
        check(model, X)


def test_weights_fading_and_windows(library, estimator, rng):
    X, weights = rng.standard_normal((500, 6)), rng.uniform(1, 3, 500)
    send, fading = library.send, 0.5 ** (np.arange(500)[::-1] / 50)
    for options, expected in (({}, 1.0), ({"halflife": 50}, fading), ({"window": 120}, 1.0)):
        model, last = estimator(3, **options), slice(-options.get("window", 0), None)
        for part in np.split(np.arange(500), [250, 260]):
            model.partial_fit(send(X[part]), sample_weight=send(weights[part]))
        check(model, X[last], (weights * expected)[last])


def test_removing_and_merging(library, rng):
    X, send = rng.standard_normal((400, 12)), library.send
    model = AutoAssociator().fit(send(X[:250, :8])).merge(AutoAssociator().fit(send(X[250:, :8])))
    model.merge(AutoAssociator().fit(send(X[:, 8:11])), axis="features")
    model.remove_samples(send([0, 1]), send(X[:2, :11])).remove_features(0)
    check(model.add_features(send(X[2:, 11])), X[2:, 1:])
    stream = IncrementalPCA(4).fit(send(X[:200])).merge(IncrementalPCA(4).fit(send(X[200:])))
    check(stream.remove_features(0), X[:, 1:])


def test_unknown_cells_and_monitoring_agree_with_the_host(library, estimator, rng):
    X = low_rank(rng, 700, 8, 2, 0.1)
    X[400:][rng.random((300, 8)) < 0.1] = np.nan
    model, reference = estimator(2), estimator(2)
    for rows in X[:400], X[400:]:
        model.partial_fit(library.send(rows))
        reference.partial_fit(rows)
    for call in "transform", "complete":
        result = library.receive(getattr(model, call)(library.send(X)))
        assert_allclose(result, getattr(reference, call)(X), atol=1e-7)
    ours, theirs = model.monitor(library.send(X)), reference.monitor(X)
    assert_allclose(ours.t2, theirs.t2, rtol=1e-6)
    assert_allclose([ours.t2_limit, ours.spe_limit], [theirs.t2_limit, theirs.spe_limit], 1e-6)
    assert model.score(library.send(X)) == pytest.approx(reference.score(X))
    assert_allclose(model.weights().W1, reference.weights().W1, atol=1e-7)


def test_tables_of_every_kind_can_be_mixed(strict, torch, estimator, rng):
    X, model = rng.standard_normal((1020, 7)), estimator(3)
    kinds = [strict.send, torch.tensor, scipy.sparse.csr_array, np.array] * 2
    for send, rows in zip(kinds, np.split(X, [250, 500, 750, 1000, 1005, 1010, 1015]), strict=True):
        model.partial_fit(send(rows))
    check(model, X)
    assert isinstance(model.components_, torch.Tensor)
    assert isinstance(model.transform(X), np.ndarray)


@pytest.mark.parametrize("window", [None, 400])
def test_a_stored_model_is_on_the_host_until_its_next_update(
    library, estimator, rng, tmp_path, window
):
    X = rng.standard_normal((320, 6))
    model = estimator(3, window=window).fit(library.send(X[:300]))
    model.partial_fit(library.send(X[300:310]))
    library.receive(deepcopy(model).components_)
    pickled = pickle.dumps(model)
    assert b"_linalg.device" not in pickled
    model.save(tmp_path / "model")
    for copy in pickle.loads(pickled), load(tmp_path / "model"):
        assert isinstance(copy.components_, np.ndarray)
        check(copy.partial_fit(library.send(X[310:])), X)
        library.receive(copy.components_)


def test_bad_input_is_named_and_changes_nothing(library, rng):
    X = rng.standard_normal((30, 4))
    model, infinite = AutoAssociator().fit(library.send(X)), X.copy()
    infinite[7, 2] = np.inf
    for bad, cause in (
        (infinite, "infinity in row 7, column 2"),
        (X * 1j, "Complex"),
        (X[0], "Expected a 2D array"),
        (X[:0], "empty"),
        (X[:, :3], "3 features"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(library.send(bad))
    check(model, X)


def test_a_device_without_float64_is_refused(strict):
    X = strict.xp.ones((3, 2), dtype=strict.xp.float32, device=strict.xp.Device("no_float64"))
    with pytest.raises(ValueError, match="no float64"):
        AutoAssociator().fit(X)


def test_a_sparse_tensor_is_refused(torch):
    with pytest.raises(ValueError, match="sparse tensor"):
        AutoAssociator().fit(torch.eye(3).to_sparse())


def test_pytorch_s_modes_do_not_reach_the_model(torch, rng):
    X = torch.tensor(rng.standard_normal((900, 8)), dtype=torch.float32, requires_grad=True)
    with torch.inference_mode():
        model = AutoAssociator().fit(X[:, :6])
    with torch.autocast("cpu"):
        codes = model.add_features(X[:, 6]).add_features(X[:, 7]).transform(X)
        patterns = model.inverse_transform(codes)
    assert not codes.requires_grad
    assert_allclose(patterns, X.detach(), atol=1e-5)


def test_device_arrays_name_and_give_what_is_removed(rng, library):
    X = low_rank(rng, 60, 10, 3, 0.01)
    model = AutoAssociator(3, rank=6).fit(library.send(X))
    model.remove_samples([1, 4], library.send(X[[1, 4]])).remove_features(library.send(2))
    check(model, np.delete(np.delete(X, [1, 4], 0), 2, 1), exact=False)
    assert_allclose(model.weights(T=library.send([2.0] * 3)).W1, 2 * model.weights().W1)


def test_refine_moves_a_host_model_to_the_device(rng, library):
    X = low_rank(rng, 60, 10, 3, 0.1)
    model = AutoAssociator(3).fit(X).refine(library.send(X))
    assert_allclose(library.receive(model.mean_), X.mean(axis=0))
    check(model, X)


@pytest.mark.parametrize("failure", ["an error", "NaN", "wrong vectors"])
def test_the_host_takes_over_when_a_device_s_eigensolver_fails(torch, rng, monkeypatch, failure):
    calls, X = [], low_rank(rng, 900, 200, 3, 0.1)

    def eigh(matrix):
        calls.append(matrix)
        if failure == "an error":
            raise torch.linalg.LinAlgError("did not converge")
        # CuPy's way to fail is to return what it has.
        vectors = torch.eye(len(matrix), dtype=matrix.dtype)
        return matrix.diagonal().sort().values, vectors * (np.nan if failure == "NaN" else 1)

    monkeypatch.setattr(array_api_compat.array_namespace(torch.ones(1)).linalg, "eigh", eigh)
    check(AutoAssociator(3).fit(torch.tensor(X)), X)
    assert calls


def test_a_sound_answer_from_a_device_s_eigensolver_is_kept(library, rng):
    X = with_spectrum(rng, 400, np.logspace(0, -12, 300))
    sent = library.send(X.T @ X)
    values, _ = device.DeviceArray(sent, device.device_for(sent)).eigh()
    assert_allclose(values, np.linalg.eigvalsh(X.T @ X), atol=1e-13)


def test_a_library_that_ignores_the_device_argument_allocates_on_the_table_s():
    current = ["first GPU"]

    class SecondGPU:
        """As CuPy's devices are: a context that makes itself the current one."""

        def use(self):
            current[-1] = self

        def __enter__(self):
            current.append(self)

        def __exit__(self, *_):
            current.pop()

    xp = SimpleNamespace(float64=np.float64, empty=lambda shape, dtype, device: current[-1])
    place = SecondGPU()
    assert device.empty((2, 3), device.Device(xp, place)).array is place
    assert current == ["first GPU"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
def test_weights_of_low_precision_are_accepted(torch, estimator, rng, dtype):
    X, weights = rng.standard_normal((40, 5)), rng.integers(1, 8, 40) / 2
    sent = torch.tensor(weights).to(getattr(torch, dtype))
    check(estimator(3).fit(torch.tensor(X), sample_weight=sent), X, weights)
