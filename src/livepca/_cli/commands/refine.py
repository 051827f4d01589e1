"""`livepca refine`."""

from typing import Literal

from livepca._cli.ingestion import whole_table
from livepca._cli.model_file import updating
from livepca._cli.options import (
    DEFAULT_READING,
    Components,
    DataFiles,
    Force,
    ModelFile,
    NewModel,
    Reading,
    count_or_share,
)
from livepca._cli.table_reader import TableReader
from livepca._model import fitting


def refine(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    components: Components = None,
    rank: int | Literal["auto", "full"] | None = None,
    output: NewModel = None,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Reach the result of a fresh fit, given the model's whole table again.

    Example: `livepca refine plant.pca everything.csv`

    Parameters
    ----------
    components
        A new count, share of variance, or auto.
    rank
        A new number of directions to carry.
    """
    wanted = None if components is None else count_or_share(components)
    changes = {k: v for k, v in {"n_components": wanted, "rank": rank}.items() if v is not None}
    with updating(model, output, force, data) as opened:
        table = whole_table(opened.state, TableReader(data, reading, opened))
        opened.state = fitting.refine(fitting.reconfigure(opened.state, **changes), table)
