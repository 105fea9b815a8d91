"""`hybridtc explain`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hybridtc.cli import options
from hybridtc.cli.display import print_explanation
from hybridtc.utils.atomic_write import write_file_atomically


def explain(
    model: options.Model,
    text: Annotated[str, Argument(metavar="TEXT", help="The text to explain.")],
    label: Annotated[
        str | None, Option(metavar="L", help="The label to explain.  [default: the most probable]")
    ] = None,
    html_path: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the highlighted text as HTML.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the label, its score and every word as JSON.")] = False,
    device: options.Device = "cpu",
) -> None:
    """Highlight each word of a text by its effect on the prediction."""
    from hybridtc.evaluation.explanation import explain_prediction
    from hybridtc.serialization.loading import load_predictor

    options.validate_html_suffix(html_path, "--html")
    explanation = explain_prediction(load_predictor(model, device), text, label)
    if as_json:
        print(json.dumps(explanation.to_dict()), flush=True)
    else:
        print_explanation(explanation)
    if html_path is not None:
        with write_file_atomically(html_path) as temporary_path:
            temporary_path.write_text(explanation.to_html(), encoding="utf-8")
