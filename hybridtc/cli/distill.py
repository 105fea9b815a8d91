"""`hybridtc distill`."""

from typing import Annotated

from typer import Argument, Option

from hybridtc.cli import options
from hybridtc.cli.display import print_training_summary
from hybridtc.constants import DEFAULT_MODEL


def distill(
    teacher: Annotated[
        str, Argument(metavar="TEACHER", help="A text classifier or regressor: a model directory or a Hub model id.")
    ],
    data: options.Data,
    output_directory: options.OutputDirectory,
    model: Annotated[str, Option(metavar="A", help="The student's architecture.")] = DEFAULT_MODEL,
    vectors: options.Vectors = None,
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on a teacher's predictions. Labels are optional."""
    parsed_settings = options.parse_settings(settings, epochs)

    from hybridtc.data.read_options import ReadOptions
    from hybridtc.training.command import run_training

    read_options = ReadOptions(text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels)
    student = run_training(
        data,
        output_directory,
        model=model,
        vectors=vectors,
        seed=seed,
        settings=parsed_settings,
        read_options=read_options,
        distill_from=teacher,
        resume=resume,
        overwrite=overwrite,
    )
    if student is not None:
        print_training_summary(student, output_directory)
