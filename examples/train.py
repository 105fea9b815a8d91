"""Train a model with the default recipe, on one or more devices.

    python examples/train.py
    accelerate launch examples/train.py --data tickets.csv --output_dir out/tickets --learning_rate 1e-3

With no arguments it trains SA-SGRU on AG News. Any `TrainingArguments` flag that is given overrides the recipe.
"""

import logging
import signal
import sys
from argparse import Namespace
from dataclasses import dataclass, field, fields
from pathlib import Path

from transformers import HfArgumentParser, TrainingArguments

import hybridtc


@dataclass
class TaskArguments:
    data: str = field(default="fancyzhx/ag_news", metadata={"help": "A file, a directory or a Hub dataset."})
    eval_data: str | None = None
    text_column: list[str] = field(default_factory=list)
    label_column: list[str] = field(default_factory=list)
    header: bool | None = None
    encoding: str | None = None
    label_separator: str | None = None
    exact_labels: bool = False
    model: str = "sa-sgru"
    vectors: list[str] = field(default_factory=list)
    teacher: str = "auto"
    unlabeled: str | None = None
    preset: str = "default"
    precision: float | None = None
    set: list[str] = field(default_factory=list, metadata={"help": "Settings, as KEY=VALUE."})
    resume: bool = False
    overwrite: bool = False
    no_header: bool = False
    public: bool = field(default=False, metadata={"help": "Allow the Hub repository to be public."})


def main() -> None:
    # argparse skips the default of an attribute that the namespace already has, so omitted flags keep the value `...`.
    argument_names = [argument.name for argument in fields(TrainingArguments)]
    parser = HfArgumentParser((TaskArguments, TrainingArguments), description=__doc__)
    args = parser.parse_args(namespace=Namespace(**dict.fromkeys(argument_names, ...)))
    overrides = {name: value for name in argument_names if (value := getattr(args, name)) is not ...}

    # These arguments are not passed to `Trainer`: hybridtc saves, resumes and publishes the whole model itself.
    output_directory = Path(overrides.pop("output_dir", f"out/{args.model}"))
    seed = overrides.pop("seed", 0)
    resume = bool(overrides.pop("resume_from_checkpoint", args.resume))
    hub_fields = {
        "repository": overrides.pop("hub_model_id", output_directory.name),
        "private": overrides.pop("hub_private_repo", True) and not args.public,
        "token": overrides.pop("hub_token", None),
        "revision": overrides.pop("hub_revision", None),
    }
    hub_target = hybridtc.HubTarget(**hub_fields) if overrides.pop("push_to_hub", False) else None

    model = hybridtc.run_training(
        args.data,
        output_directory,
        model=args.model,
        vectors=args.vectors,
        teacher=args.teacher,
        unlabeled=args.unlabeled,
        preset=args.preset,
        precision=args.precision,
        seed=seed,
        settings=args.set,
        training_arguments=overrides,
        eval_data=args.eval_data,
        read_options=hybridtc.ReadOptions(
            text_columns=args.text_column,
            label_columns=args.label_column,
            header=False if args.no_header else args.header,
            encoding=args.encoding,
            label_separator=args.label_separator,
            exact_labels=args.exact_labels,
        ),
        resume=resume,
        overwrite=args.overwrite,
        hub_target=hub_target,
    )
    if model is not None:  # `run_training` returns None on every rank except the main one
        print(f"Saved in {output_directory}.")
        for name, value in model.config.calibration.get("scores", {}).items():
            print(f"validation {name}: {value}")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hybridtc").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are deleted, as on Ctrl-C
    try:
        main()
    except hybridtc.HybridtcError as error:
        sys.exit(f"Error: {error.cli_message}")
