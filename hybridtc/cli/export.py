"""`hybridtc export`."""

from typing import Annotated

from typer import Option

from hybridtc.cli import options
from hybridtc.utils.atomic_write import get_directory_megabytes


def export(
    model: options.Model,
    output_directory: options.OutputDirectory,
    int8: Annotated[bool, Option("--int8", help="Quantize the weights to 8-bit integers.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Export a model to ONNX, for inference without PyTorch."""
    from hybridtc.export.onnx_directory import export_onnx
    from hybridtc.serialization.model_directory import load_model

    text_model, tokenizer = load_model(model)
    max_difference = export_onnx(text_model, tokenizer, output_directory, int8, overwrite)
    max_difference *= text_model.config.target_std or 1
    print(
        f"{output_directory}: {get_directory_megabytes(output_directory):.2f} MB. "
        f"On random inputs, the scores differ from the PyTorch model's by at most {max_difference:.1g}."
    )
