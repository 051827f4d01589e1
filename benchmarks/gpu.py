"""PyTorch tensors on a GPU. Every timing ends when the GPU has finished."""

from copy import deepcopy

from benchmarks.timing import duration, heading, row, shown, timed
from livepca import AutoAssociator, IncrementalPCA

try:
    import torch
except ImportError:
    torch = None

COMPONENTS = 20
NEW_COLUMNS = 200


def finished(work, prepare=None, repeats=5):
    """Time as `timed` does, after one run that loads the GPU's kernels."""

    def waited_for(function):
        def call(*arguments):
            result = function(*arguments)
            torch.cuda.synchronize()
            return result

        return call

    timed(waited_for(work), prepare, 1)
    return timed(waited_for(work), prepare and waited_for(prepare), repeats)


def factor_tensor(count, width, dtype):
    """Return a table like `timing.factor_table`'s, made on the GPU."""
    options = {"device": "cuda", "dtype": dtype}
    torch.manual_seed(0)
    loadings = torch.randn(50, width, **options) * 0.93 ** torch.arange(50, **options)[:, None]
    table = torch.randn(count, width, **options)
    return table.addmm_(torch.randn(count, 50, **options), loadings, beta=0.5)


def excess_error_of(*parts):
    """Return the function J(components) / J(batch SVD) − 1, for these tables side by side."""
    step = max(1, (1 << 27) // parts[0].shape[1])

    def pieces():
        for rows in zip(*(part.split(step) for part in parts), strict=True):
            yield torch.cat(rows, 1).double()

    mean = sum(piece.sum(0) for piece in pieces()) / len(parts[0])
    if len(mean) > len(parts[0]):
        centred = torch.cat(list(pieces())) - mean
        squares = torch.linalg.eigvalsh(centred @ centred.T)
    else:
        squares = torch.linalg.eigvalsh(sum((p - mean).T @ (p - mean) for p in pieces()))

    def excess(components):
        vectors = torch.linalg.qr(components.double().T).Q
        held = sum(((piece - mean) @ vectors).square().sum() for piece in pieces())
        return shown(float((squares.sum() - held) / squares[:-COMPONENTS].sum() - 1))

    return excess


def grow(model, columns):
    for column in columns:
        components = model.add_features(column).components_
    model.codes_  # noqa: B018  Finishes the deferred rotation.
    return components


def new_features(dtype, count=2_000_000, width=2000):
    torch.cuda.empty_cache()
    X = factor_tensor(count, width + NEW_COLUMNS, dtype)
    old, new = X[:, :width].contiguous(), X[:, width:].T.contiguous()
    del X
    torch.cuda.empty_cache()
    work = f"{count:,}×{width:,} {str(dtype).removeprefix('torch.')}"
    fitting, model = finished(lambda: AutoAssociator(COMPONENTS).fit(old), repeats=3)
    ours, components = finished(lambda model: grow(model, new), lambda: deepcopy(model), 3)
    grown_error, excess = excess_error_of(old, new.T)(components), excess_error_of(old)
    for q, niter in ((COMPONENTS + 6, 2), (2 * COMPONENTS, 4)):
        theirs, (_, _, V) = finished(lambda q=q, n=niter: torch.pca_lowrank(old, q, niter=n))
        peer, error = f"`pca_lowrank(q={q}, niter={niter})`", excess(V[:, :COMPONENTS].T)
        row(f"{work}: one column", peer, theirs, ours / NEW_COLUMNS, f"{grown_error} / {error}")
        row(f"{work}: `fit`", peer, theirs, fitting, f"{excess(model.components_)} / {error}")
    return work, finished(lambda: model.transform(old))[0]


def stream(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model.components_


def streams(peer_class, count, width, size):
    X = factor_tensor(count, width, torch.float32)
    batches, excess = X.split(size), excess_error_of(X)
    ours, components = finished(lambda: stream(IncrementalPCA(COMPONENTS), batches))
    for mode in ("default", "gram", "lowrank"):
        options = {} if mode == "default" else {mode: True}
        theirs, other = finished(lambda o=options: stream(peer_class(COMPONENTS, **o), batches))
        work = f"{count:,}×{width:,}, batches of {size:,}"
        row(work, mode, theirs, ours, f"{excess(components)} / {excess(other)}")


def run():
    if torch is None or not torch.cuda.is_available():
        print("\nThe GPU benchmark needs PyTorch and a CUDA GPU, and this machine lacks one.")
        return
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    heading(f"New features on a GPU, mean of {NEW_COLUMNS}", "Excess error: livepca / peer")
    transforms = [new_features(dtype) for dtype in (torch.float32, torch.float64)]
    print("\n`transform`:", "; ".join(f"{work}, {duration(time)}" for work, time in transforms))
    try:
        from torch_incremental_pca import IncrementalPCA as Peer
    except ImportError:
        print("\nThe streams need their peer: pip install torch-incremental-pca")
        return
    heading("Streams on a GPU, beside torch-incremental-pca", "Excess error: livepca / peer")
    for shape in ((100_000, 1000, 1000), (1_000_000, 1000, 10_000), (20_000, 20_000, 1000)):
        streams(Peer, *shape)
    streams(Peer, 5000, 20_000, 250)
