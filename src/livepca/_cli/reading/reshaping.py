"""Tables with a sample in each column, or with one cell to a row."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np
import polars as pl

from livepca._cli.console import say
from livepca._cli.options import Reading
from livepca._cli.reading.axes import is_sorted
from livepca._cli.reading.batch import Batch, as_text, column_as_text, stacked
from livepca._cli.reading.edges import are_dates
from livepca._cli.reading.grid import ROW_NAMES
from livepca._cli.reading.names import Expected, refuse_repeats, respelled, unused
from livepca._cli.reading.totals import without_total_columns
from livepca._errors import listed, require_memory
from livepca._tables.features import positional_names
from livepca._types import Indices


def transposed(batch: Batch, options: Reading, expected: Expected) -> Batch:
    """The first column of labels names the features, and the header names the samples."""
    own = tuple(batch.order) if batch.named else ()
    columns = [name for name in batch.labels.columns if name not in options.exclude]
    columns = columns or [name for name in batch.order[:1] if name in batch.labels]
    features = positional_names(batch.n_rows)
    if columns:
        features = _feature_names(batch.labels[columns[0]], expected)
        refuse_repeats(features, batch.source)
    elif batch.named and batch.features and batch.features[0] not in options.include:
        _refuse_axis_as_sample(batch)
    if passed := [name for name in batch.labels.columns if name not in columns[:1]]:
        say(f"{batch.source}: passed over the columns {listed(passed)}.")
    labels = pl.DataFrame({unused(ROW_NAMES, features): batch.features} if batch.named else {})
    rows, order = 1 + np.arange(len(batch.features)), labels.columns + features
    values = np.ascontiguousarray(batch.values.T)
    turned = Batch(batch.source, rows, values, features, labels, order, bool(columns), reshaped=own)
    all_samples = not batch.features or set(options.include).intersection(batch.features)
    return turned if all_samples else without_total_columns(turned, batch.features)


def _refuse_axis_as_sample(batch: Batch) -> None:
    """Wavelengths or gene numbers are the only column in order, or the only one of integers."""
    first, *others = batch.values.T[:10]
    is_distinct = len(np.unique(first)) == batch.n_rows >= 6
    for has_sign in (is_sorted, lambda column: np.all(column % 1 == 0)):
        if is_distinct and others and has_sign(first) and not any(map(has_sign, others)):
            name = batch.features[0]
            raise ValueError(
                f"{batch.source}: column {name!r} may name the features. Pass --exclude {name!r} "
                f"if it does, or --include {name!r} if it is a sample."
            )


def pivoted(batches: Iterator[Batch], options: Reading, expected: Expected) -> Iterator[Batch]:
    """Yield a row for each key and a column for each name. A file without those columns stays."""
    name, value = options.long or ("", "")
    if (first := next(batches, None)) is None or not {name, value} <= set(first.order):
        yield from chain(filter(None, [first]), batches)
        return
    key = list(options.key)
    if not key or not {*key, name} <= set(first.order) - {value} or name in key:
        raise ValueError(
            "--long needs --key, for another column that says which sample a row belongs to; "
            f"{first.source} has {listed(first.order)}."
        )
    others = [column for column in first.features if column != value]
    batch = stacked([first, *batches]).setting_aside(others)
    names = column_as_text(batch.labels[name]).str.strip_chars()
    keys = batch.labels[key].to_struct("key")
    # Files are often sorted by name, so ISO dates are put in order; other keys stay in theirs.
    is_iso = column_as_text(batch.labels[key[0]]).str.contains(r"^\d{4}-\d\d").all()
    tops, rows = _groups(keys, in_order=bool(is_iso))
    lefts, columns = _groups(names, in_order=False)
    for at in (~pl.Series(rows * len(lefts) + columns).is_first_distinct()).arg_true()[:1]:
        raise ValueError(
            f"{batch.source}, row {batch.rows[at]}: {names[at]!r} already has a value for this "
            "key. Remove one, or add the column that tells them apart as a further --key."
        )
    features = _feature_names(names.gather(lefts), expected)
    if set(features).intersection(expected.features):
        features = list(dict.fromkeys([*features, *expected.features]))
    require_memory(
        8 * len(tops) * len(features), f"The table that {batch.source} spells out", "Check --key."
    )
    values = np.full((len(tops), len(features)), np.nan)
    values[rows, columns] = batch.values[:, 0]
    labels = batch.labels[[c for c in batch.labels.columns if c in (*key, options.weights)]][tops]
    refuse_repeats(order := labels.columns + features, batch.source)
    if passed := [c for c in batch.labels.columns if c not in (*labels.columns, name)]:
        say(f"{batch.source}: passed over the columns {listed(passed)}.")
    wide = Batch(batch.source, batch.rows[tops], values, features, labels, order)
    yield replace(wide, reshaped=tuple(batch.order))


def _groups(column: pl.Series, in_order: bool) -> tuple[Indices, Indices]:
    """Return the first row of each distinct value, and the number of each row's value."""
    firsts = pl.col("row").first().over("value")
    codes = (
        column.rank("dense")
        if in_order
        else column.to_frame("value").with_row_index("row").select(firsts).to_series()
    )
    return np.unique(codes.to_numpy(), return_index=True, return_inverse=True)[1:]


def refuse_long(batch: Batch) -> None:
    """Refuse a column of values beside labels that repeat, but never as a pair."""
    values = [name for name in batch.features[:4] if name.lower().endswith("value")]
    if batch.reshaped or len(batch.features) > (3 if values else 1) or not batch.labels.width:
        return
    value = (values or batch.features)[0]
    table = as_text(batch.setting_aside([n for n in batch.features if n != value]).labels)
    repeating = [c.name for c in table[:, :12] if 1 < c.n_unique() <= 0.6 * batch.n_rows]
    # Each sensor may report at times of its own.
    keys = table.columns[:12] if values == batch.features else repeating
    for key, name in product(keys, (name for name in repeating if name in batch.labels)):
        is_name = name != key and not are_dates(table[name].head(9).fill_null("").to_list())
        if is_name and table[[key, name]].n_unique() > 0.99 * batch.n_rows:
            raise ValueError(
                f"{batch.source} seems to have one cell to a row. Pass --long {name!r} {value!r} "
                f"--key {key!r} to give each {name!r} a column, or --include {value!r} if not."
            )


def _feature_names(column: pl.Series, expected: Expected) -> list[str]:
    given = column_as_text(column).str.strip_chars().fill_null("")
    return respelled(given.to_list(), expected.names)
