"""`hybridtc compare`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from hybridtc.cli import options
from hybridtc.cli.display import print_comparison
from hybridtc.constants import AUTO, MAIN_MODELS
from hybridtc.utils.settings import parse_model_specification


def compare(
    data: options.Data,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="A",
            help='An architecture, optionally with settings: "text-rnn cell=gru". May be repeated.  '
            "[default: sa-sgru, smnn, scnn]",
        ),
    ] = None,
    vectors: options.Vectors = None,
    preset: options.Preset = "default",
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    eval_data: Annotated[str | None, Option(metavar="DATA", help="The test set.  [default: 20% of DATA]")] = None,
    num_seeds: Annotated[
        int, Option("--seeds", metavar="N", min=1, max=1000, help="The number of training runs per model.")
    ] = 3,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
    grid_pairs: Annotated[
        list[str] | None,
        Option(
            "--vary",
            metavar="KEY=A,B",
            help="Try each value of a setting; put list values in brackets. May be repeated.",
        ),
    ] = None,
    results_path: Annotated[
        Path, Option("--results", metavar="FILE", help="The JSON Lines file that caches the results between runs.")
    ] = Path("hybridtc-compare.jsonl"),
    output_directory: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Save the model with the best validation score here.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Compare several architectures with a TF-IDF + SVM baseline."""
    shared_settings = options.parse_settings(settings, epochs)
    parsed_models = list(map(parse_model_specification, models or MAIN_MODELS))
    grid = dict(map(_parse_grid_pair, grid_pairs or []))

    from hybridtc.comparison.grid_search import build_network_candidates, run_grid_search
    from hybridtc.data.corpus import Corpus
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import TEST_SPLITS
    from hybridtc.serialization.model_files import MODEL_LAYOUT
    from hybridtc.utils.atomic_write import validate_output_directory

    networks = build_network_candidates(parsed_models, shared_settings, grid, vectors=vectors or AUTO, preset=preset)
    if output_directory is not None:
        validate_output_directory(output_directory, MODEL_LAYOUT, overwrite)
    read_options = ReadOptions(text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels)
    corpus = Corpus.read(data, read_options)
    test_corpus = None if eval_data is None else corpus.read_evaluation_set(eval_data, TEST_SPLITS, read_options)
    summaries = run_grid_search(networks, corpus, test_corpus, num_seeds, results_path, output_directory)
    if as_json:
        print(json.dumps(summaries), flush=True)
    else:
        print_comparison(summaries)


def _parse_grid_pair(pair: str) -> tuple[str, list[Any]]:
    """Return the setting's name and its values from `KEY=A,B`. Commas inside brackets do not separate values."""
    key, _, joined_values = pair.partition("=")
    raw_values = re.findall(r"\s*\[.*?\]|[^,]+", joined_values)
    if not raw_values:
        raise BadParameter(f"expected KEY=A,B, got {pair!r}.", param_hint="--vary")
    parsed_settings = [options.parse_settings([f"{key}={value}"]) for value in raw_values]
    (name,) = parsed_settings[0]
    return name, [setting[name] for setting in parsed_settings]
