"""The calls that only read a model, as lazy collections with the input's row chunks."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from livepca._dask.graphs import DaskArray, assembled, shared, task
from livepca._dask.model import SpreadModel
from livepca._dask.rows import Place, Rows, read
from livepca._dask.store import RECENT, codes_of, factors_of, guarded_store, is_complete
from livepca._model import Model, Table
from livepca._tables.frames import like
from livepca._types import Array
from livepca._uses import completion, monitoring


class _Answers:
    """What an ordinary function of a model and a table gives for each chunk."""

    def __init__(
        self,
        use: Callable[[Model, Table], Any],
        model: Model,
        X: Any,
        names: Iterable[Any] | None,
    ) -> None:
        # A frame's partitions may be fused when it is optimised, which changes its divisions.
        self._X = X.optimize() if hasattr(X, "divisions") else X
        self._rows = Rows.of(self._X, names, optimise=False)
        model, header = _snapshot(model), self._rows.header
        blank = Table(np.zeros((1, self._rows.width), header.values.dtype), header.names)
        self.example = use(model, blank)
        """The answer for one row. Asking for it refuses wrong columns now, not on a worker."""
        job = shared((use, model, blank))
        self._answers = [task(_answer, job, chunk, place) for chunk, _, place in self._rows]

    def array(self, pick: Callable[[Any], Array] = np.asarray) -> DaskArray:
        example = pick(self.example)
        blocks = [task(_part, pick, answer) for answer in self._answers]
        return assembled(blocks, self._rows.lengths, example.shape[1:], example.dtype)

    def table(self, pick: Callable[[Any], Array] = np.asarray) -> Any:
        """Return a frame with the input's labels if the input is one."""
        if not self._rows.indexed:
            return self.array(pick)
        import dask.dataframe as dd

        pairs = zip(self._rows.chunks, self._answers, strict=True)
        frames = [task(like, chunk, task(_part, pick, answer)) for chunk, answer in pairs]
        meta = like(self._X._meta, pick(self.example)[:0])
        return dd.from_delayed(frames, meta, self._X.divisions, verify_meta=False)


def mapped(
    use: Callable[[Model, Table], Array], model: Model, X: Any, names: Iterable[Any] | None
) -> DaskArray:
    return _Answers(use, model, X, names).array()


def denoise(model: Model, X: Any, names: Iterable[Any] | None) -> Any:
    return _Answers(completion.denoise, model, X, names).table()


def complete(model: Model, X: Any, return_std: bool, names: Iterable[Any] | None) -> Any:
    answers = _Answers(partial(completion.complete, return_std=return_std), model, X, names)
    if not return_std:
        return answers.table()
    return answers.table(itemgetter(0)), answers.table(itemgetter(1))


def monitor(
    model: Model, X: Any, alpha: float, names: Iterable[Any] | None
) -> monitoring.Monitoring:
    answers = _Answers(partial(monitoring.monitor, alpha=alpha), model, X, names)
    example: monitoring.Monitoring = answers.example
    per_row = [field.name for field in fields(example) if np.ndim(getattr(example, field.name))]
    return replace(example, **{name: answers.array(attrgetter(name)) for name in per_row})


def _snapshot(model: Model) -> Model:
    """Return the model as it is now, whatever it learns before the results are computed."""
    model.spectrum.components  # noqa: B018  Fixes the signs, which the copy then keeps.
    snapshot = Model.__copy__(model)
    # The workers have no use for what grows with the samples.
    snapshot._keys = None
    if isinstance(model, SpreadModel):
        del vars(snapshot)["_codes"]
    elif not model.settings.streaming and is_complete(model):
        factors = factors_of(model)
        snapshot._commit(guarded_store(factors, codes_of(factors, slice(-RECENT, None))))
    # Deferred work is done now, or threads would race to do it.
    snapshot.spectrum.components  # noqa: B018
    return snapshot


def _answer(job: tuple[Any, Model, Table], chunk: Any, place: Place) -> tuple[Any, int]:
    use, model, blank = job
    table = read(chunk, place, blank.names)
    return (use(model, blank), 0) if table is None else (use(model, table), len(table))


def _part(pick: Callable[[Any], Array], answer: tuple[Any, int]) -> Array:
    return pick(answer[0])[: answer[1]]
