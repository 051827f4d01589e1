"""`livepca refine`."""

from livepca._cli.ingestion import whole_table
from livepca._cli.model_file import updating
from livepca._cli.options import DEFAULT_READING, DataFiles, Force, ModelFile, NewModel, Reading
from livepca._cli.table_reader import TableReader
from livepca._model import fitting


def refine(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: NewModel = None,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Reach the result of a fresh fit, given the model's whole table again.

    Example: `livepca refine plant.pca everything.csv`
    """
    with updating(model, output, force, data) as opened:
        table = whole_table(opened.state, TableReader(data, reading, opened))
        opened.state = fitting.refine(opened.state, table)
