"""`hybridtc train`."""

from typing import Annotated, Literal

from typer import BadParameter, Option

from hybridtc.cli import options
from hybridtc.cli.display import print_training_summary
from hybridtc.constants import AUTO


def train(
    data: options.Data,
    output_directory: options.OutputDirectory,
    model: Annotated[
        str | None, Option(metavar="A", help="The architecture: see `hybridtc models`.  [default: sa-sgru]")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(case_sensitive=False, help="Whether the labels are classes or numbers.  [default: classification]"),
    ] = None,
    vectors: options.Vectors = None,
    preset: options.Preset = "default",
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    eval_data: Annotated[
        str | None, Option(metavar="DATA", help="The validation set.  [default: split from DATA]")
    ] = None,
    unlabeled: Annotated[
        str | None, Option("--unlabeled", metavar="DATA", help="Unlabelled texts to learn from, besides those in DATA.")
    ] = None,
    teacher: Annotated[
        str,
        Option(
            metavar="ENCODER",
            show_default=False,
            help="The sentence encoder that labels unlabelled rows, or none.  [default: MiniLM; none with --vectors]",
        ),
    ] = AUTO,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    precision: Annotated[
        float | None, Option(metavar="P", help="Fit a confidence threshold for this target precision; 0 disables it.")
    ] = None,
    settings: options.Settings = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Continue training from this model.")
    ] = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    hub_repository: Annotated[
        str | None, Option("--push-to-hub", metavar="REPO", help="Upload the model to a private Hub repository.")
    ] = None,
    public: Annotated[bool, Option("--public", help="Allow the repository to be public.")] = False,
) -> None:
    """Train a model on labelled texts, and any unlabelled ones."""
    parsed_settings = options.parse_settings(settings, epochs)
    if public and hub_repository is None:
        raise BadParameter("it requires --push-to-hub.", param_hint="--public")

    from hybridtc.data.read_options import ReadOptions
    from hybridtc.serialization.hub_upload import HubTarget
    from hybridtc.training.command import run_training

    read_options = ReadOptions(
        text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels, task
    )
    trained_model = run_training(
        data,
        output_directory,
        model=model,
        vectors=vectors,
        teacher=teacher,
        unlabeled=unlabeled,
        preset=preset,
        precision=precision,
        seed=seed,
        settings=parsed_settings,
        eval_data=eval_data,
        read_options=read_options,
        start_from=start_from,
        resume=resume,
        overwrite=overwrite,
        hub_target=None if hub_repository is None else HubTarget(hub_repository, private=not public),
    )
    if trained_model is not None:
        print_training_summary(trained_model, output_directory)
