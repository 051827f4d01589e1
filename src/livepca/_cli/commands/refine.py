"""`livepca refine`."""

from livepca._cli.feed import Feed, table_of
from livepca._cli.gathering import gather
from livepca._cli.matching import Features
from livepca._cli.options import DEFAULT_READING, DataFiles, Force, ModelFile, NewModel, Reading
from livepca._cli.store import updating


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
    with updating(model, output, force, data) as draft:
        feed = Feed(data, reading, draft.notes, draft.model)
        rows = gather(map(feed.whole, data), feed, draft.model.settings.new_features)
        batch = Features.of(draft.model).to_read(rows.batch, feed)
        keys = None if draft.model.keys is None else rows.keys
        draft.model.refine(table_of(batch, keys), rows.weights)
