"""Each plot draws the numbers that it claims to."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from livepca import AutoAssociator, IncrementalPCA, plot

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    RNG.normal(size=(300, 5)) * [5, 3, 1, 0.5, 0.2], columns=["a", r"$\oops{$", "c", "d", "e"]
)
BATCH = PCA(2).fit(TABLE)


@pytest.fixture(params=[AutoAssociator, IncrementalPCA])
def model(request):
    return request.param(2).fit(TABLE)


def test_variance_bars_on_a_given_figure(model):
    figure = Figure()
    assert plot.variance(model, figure=figure) is figure
    heights = [bar.get_height() for bar in figure.axes[0].patches]
    np.testing.assert_allclose(heights, BATCH.explained_variance_ratio_)


def test_the_error_bars_contain_the_true_shares():
    model = AutoAssociator(2, rank=2).fit(TABLE[:5])
    for start in range(5, 300, 5):
        model.partial_fit(TABLE[start : start + 5]).components_  # noqa: B018
    bars = plot.variance(model).axes[0].collections[0].get_segments()
    for (low, high), share in zip(
        np.array(bars)[..., 1], BATCH.explained_variance_ratio_, strict=True
    ):
        assert low <= share <= high


def test_loadings_rank_the_features_and_names_are_not_mathematics(model):
    figure = plot.loadings(model, [1])
    figure.savefig(io.BytesIO(), format="png")
    axes = figure.axes[0]
    assert axes.get_yticklabels()[-1].get_text() == TABLE.columns[1]
    assert axes.patches[-1].get_width() == pytest.approx(BATCH.components_[1, 1])


def test_codes_are_the_scores(model):
    points = plot.codes(model, TABLE).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(points, BATCH.transform(TABLE), atol=1e-9)


def test_a_long_chart_keeps_its_spike_and_contributions_name_it(model):
    rows = pd.concat([TABLE] * 100, ignore_index=True)
    rows.loc[12_345, "e"] = 90
    sample, spe = plot.control_charts(model, rows).axes[1].lines[0].get_data()
    assert len(spe) < len(rows) / 5
    assert sample[np.argmax(spe)] == 12_346
    assert plot.contributions(model, rows, [12_345]).axes[0].get_yticklabels()[-1].get_text() == "e"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.variance(AutoAssociator()), "not fitted"),
        (lambda: plot.codes(IncrementalPCA(2).fit(TABLE)), "pass the rows"),
        (lambda: plot.loadings(AutoAssociator(2).fit(TABLE), [2]), "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_rows_are_drawn_over_the_training_cloud():
    rows, cloud = plot.codes(AutoAssociator(2).fit(TABLE), TABLE[:7]).axes[0].collections
    assert len(rows.get_offsets()) == 7
    np.testing.assert_allclose(np.abs(cloud.get_offsets()), np.abs(BATCH.transform(TABLE)))


def test_the_loadings_of_spectra_are_curves_over_their_wavelengths():
    wavelengths = np.arange(900, 1100, 2)
    peaks = np.exp(-(((wavelengths - [[950], [1040]]) / 15) ** 2))
    spectra = pd.DataFrame(RNG.random((30, 2)) @ peaks, columns=[f"{w} nm" for w in wavelengths])
    model = AutoAssociator(2).fit(spectra)
    x, y = plot.loadings(model).axes[1].lines[0].get_data()
    np.testing.assert_array_equal([x, y], [wavelengths, model.components_[1]])


def test_the_scree_plot_goes_past_the_count_and_marks_the_noise(rng, estimator):
    X = rng.standard_normal((300, 4)) @ rng.standard_normal((4, 30)) + rng.standard_normal(
        (300, 30)
    )
    axes = plot.variance(estimator(2).fit(X)).axes[0]
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    shares = squares / squares.sum()
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_allclose(lines["further"], shares[2:9])
    assert shares[4] < lines["noise"][0] < shares[3]
