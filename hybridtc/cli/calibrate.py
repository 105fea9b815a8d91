"""`hybridtc calibrate`."""

from typing import Annotated

from typer import Option

from hybridtc.cli import options
from hybridtc.cli.display import print_calibration


def calibrate(
    model: options.Model,
    data: options.Data,
    output_directory: options.OutputDirectory,
    precision: Annotated[
        float | None, Option(metavar="P", help="The target precision; 0 removes it.  [default: the model's]")
    ] = None,
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Refit the temperature and thresholds on new rows, without training."""
    from hybridtc.data.corpus import Corpus
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import VALIDATION_SPLITS
    from hybridtc.models.predictor import ModelPredictor
    from hybridtc.serialization.model_directory import load_model, save_model
    from hybridtc.serialization.model_files import MODEL_LAYOUT
    from hybridtc.training.recalibration import refit_calibration
    from hybridtc.utils.atomic_write import validate_output_directory

    validate_output_directory(output_directory, MODEL_LAYOUT, overwrite)
    text_model, tokenizer = load_model(model)
    read_options = ReadOptions(text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels)
    corpus = Corpus.read(data, read_options.with_config(text_model.config), VALIDATION_SPLITS)
    calibration = refit_calibration(ModelPredictor(text_model, tokenizer), corpus, precision)
    text_model.config.calibration = calibration.to_dict()
    save_model(text_model, tokenizer, output_directory, overwrite)
    print_calibration(text_model.config)
