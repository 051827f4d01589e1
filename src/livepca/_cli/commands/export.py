"""`livepca export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.console import say
from livepca._cli.model_file import open_model
from livepca._cli.outputs import result_file
from livepca._uses.network import network


def export(
    model: options.ModelFile,
    /,
    *,
    output: Annotated[Path, Parameter(options.OUTPUT, help="The .onnx file to write.")],
    align_to: Path | None = None,
) -> None:
    """Write the model's network as ONNX, with nothing in it about any one sample.

    Example: `livepca export plant.pca -o plant.onnx`

    Parameters
    ----------
    align_to
        An older model file, whose codes the network should stay close to.
    """
    if output.suffix.lower() != ".onnx":
        raise ValueError(f"export writes ONNX, so the name must end in .onnx, unlike {output}.")
    older = None if align_to is None else network(open_model(align_to).state)
    with result_file(output, [model], [model]) as scratch:
        network(open_model(model).state, align_to=older).to_onnx(scratch)
    say(f"Wrote {output}.")
