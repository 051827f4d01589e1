"""The probabilistic PCA model of the reported components (Tipping and Bishop 1999)."""

import numpy as np

from livepca._errors import require_memory
from livepca._linalg import crossovers
from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import squared_norms
from livepca._model import State
from livepca._model.spectrum import Spectrum
from livepca._tables import Table
from livepca._types import EPS, Array


def covariance(state: State) -> Array:
    """Return the model's covariance, in the user's units."""
    state.settings.require_centred("A covariance")
    spectrum = state.spectrum
    noise = spectrum.noise_variance
    return _isotropic_but_for(
        spectrum, np.maximum(spectrum.variances, noise), noise, spectrum.scale
    )


def precision(state: State) -> Array:
    """Return the inverse of the model's covariance."""
    state.settings.require_centred("A precision matrix")
    spectrum = state.spectrum
    variances, noise = _variances(spectrum)
    across = 1 / noise if spectrum.count < state.features.count else 0.0
    return _isotropic_but_for(spectrum, 1 / variances, across, 1 / spectrum.scale)


def log_likelihood(state: State, table: Table) -> Array:
    """Return the log-density of each row's known cells."""
    state.settings.require_centred("A likelihood")
    table, spectrum = state.matched(table), state.spectrum
    (variances, noise), columns = _variances(spectrum), spectrum.columns
    components, scale = spectrum.components[:, columns], spectrum.scale[columns]
    scores, logs = np.empty(table.n_rows, table.values.dtype), np.log(2 * np.pi * scale**2)
    cells = (
        crossovers.CHUNK_CELLS // max(1, spectrum.count)
        if table.incomplete
        else crossovers.CACHED_CELLS
    )
    for rows in row_chunks(table.n_rows, len(columns), cells):
        z = spectrum.deviations(to_dense(table.values[rows]))
        z = z if spectrum.in_order else z[:, columns]
        if not table.incomplete or (known := ~np.isnan(z)).all():
            terms = _complete_terms(z, components, variances, noise) + logs.sum()
        else:
            z[~known] = 0.0
            terms = _marginal_terms(z, known, components, variances, noise) + known @ logs
        scores[rows] = -0.5 * terms
    return scores


def _isotropic_but_for(spectrum: Spectrum, along: Array, across: float, units: Array) -> Array:
    """Return the matrix with these eigenvalues along the components and across them."""
    require_memory(
        8 * len(units) ** 2,
        f"A matrix of {len(units):,} × {len(units):,} features",
        "Use components_, explained_variance_ and noise_variance_, which define it.",
    )
    axes = spectrum.components * units
    matrix: Array = axes.T * (along - across) @ axes
    matrix[np.diag_indices_from(matrix)] += across * units**2
    return matrix


def _variances(spectrum: Spectrum) -> tuple[Array, float]:
    """Return the variance along each component and across them, kept above rounding."""
    floor = max(EPS**2 * spectrum.variances.max(initial=0.0), 1e-300)
    noise = max(spectrum.noise_variance, floor)
    variances = np.maximum(spectrum.variances, noise)
    # With no direction left over any noise level gives the same model; this one is well scaled.
    return variances, variances[-1] if 0 < spectrum.count == len(spectrum.columns) else noise


def _complete_terms(z: Array, components: Array, variances: Array, noise: float) -> Array:
    """Return the squared Mahalanobis distance plus the log-determinant."""
    codes, others = z @ components.T, z.shape[1] - len(variances)
    terms: Array = codes**2 @ (1 / variances) + np.log(variances).sum()
    if others:
        terms += squared_norms(z - codes @ components) / noise + others * np.log(noise)
    return terms


def _marginal_terms(
    z: Array, known: Array, components: Array, variances: Array, noise: float
) -> Array:
    """The same over each row's known cells, by the matrix inversion lemma."""
    noise = max(noise, 1e-13 * variances.max(initial=0.0))
    loadings = components * np.sqrt(np.maximum(variances / noise - 1, 0.0))[:, None]
    information = (loadings * known[:, None]) @ loadings.T + np.eye(len(loadings))
    factors = np.linalg.solve(information, (z @ loadings.T)[:, :, None])[:, :, 0]
    distances = squared_norms((z - factors @ loadings) * known) + squared_norms(factors)
    terms: Array = distances / noise + known.sum(axis=1) * np.log(noise)
    terms += np.linalg.slogdet(information)[1]
    return terms
