"""The experiments of the three papers: their models, corpora, settings and published accuracies."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness import open_trial_store

from hybridtc.comparison.candidates import NetworkCandidate
from hybridtc.comparison.grid_search import build_network_candidates
from hybridtc.comparison.trials import TrialStore
from hybridtc.training.recipe import get_fixed_settings
from hybridtc.utils.settings import parse_model_specification, parse_settings

REVIEW_TRANSFER_CORPUS = "imdb_to_movie_reviews"  # train on every row of imdb, test on every row of movie_reviews
TRAIN_FRACTIONS = (1 / 16, 1 / 4, 1)  # for the learning curves of corpora whose local copy may be incomplete


class Study(NamedTuple):
    """A set of models that train on one corpus with the settings of one paper.

    Attributes:
        paper: The name of the paper's architecture.
        corpus_name: A subdirectory of `--data`, or `REVIEW_TRANSFER_CORPUS`.
        model_specs: Maps each model's title in the paper to a value of `hybridtc compare --model`.
        published_accuracies: In percent, in the order of `model_specs`. May be shorter than `model_specs`.
        shared_settings: Space-separated `KEY=VALUE` settings for every model.
        train_fraction: The fraction of the training set to use.
        is_slow: Whether the study takes hours, and therefore runs only if `--studies` names it.
    """

    paper: str
    corpus_name: str
    model_specs: dict[str, str]
    published_accuracies: tuple[float | None, ...] = ()
    shared_settings: str = ""
    train_fraction: float = 1
    is_slow: bool = False

    def create_candidates(self, vectors: str) -> dict[str, NetworkCandidate]:
        """Return a candidate for each title. Only the SA-SGRU studies use the pretrained `vectors`."""
        settings = get_fixed_settings(self.paper, "paper", parse_settings(self.shared_settings.split()))
        if self.paper != "sa-sgru":
            vectors = "none"
        return {
            title: build_network_candidates(
                [parse_model_specification(spec)], settings, {}, vectors=vectors, preset="paper"
            )[0]
            for title, spec in self.model_specs.items()
        }

    def open_store(self, results_directory: Path) -> TrialStore:
        """Open the study's trials. Studies of one paper on the same rows share a store."""
        name = self.corpus_name
        if self.train_fraction < 1:
            name += f"-{self.train_fraction}"
        if "crop" in self.shared_settings:
            name += "-cut"
        return open_trial_store(results_directory, f"{self.paper}-{name}", subdirectory="papers")


def _create_sweep(setting: str, values: Sequence[object], default: object) -> dict[str, str]:
    """Return an SA-SGRU spec for each value. The spec of `default` omits the setting, to reuse the existing trials."""
    return {str(value): "sa-sgru" if value == default else f"sa-sgru {setting}={value}" for value in values}


SA_SGRU_MODELS = {
    "SA-SGRU": "sa-sgru",
    "TextCNN": "text-cnn",
    "LSTM": "text-rnn",
    "BiLSTM": "text-rnn bidirectional=true",
    "CNN-LSTM": "cnn-lstm",
    "LSTM-CNN": "lstm-cnn",
    "CNN": "sa-sgru use_gru=false kernel_sizes=[3] batch_norm=false",
    "Multi-CNN": "sa-sgru use_gru=false",
    "GRU + attention": "sa-sgru use_cnn=false skip=false position_weights=false",
    "Skip-GRU + improved attention": "sa-sgru use_cnn=false",
    # The paper adds the skip gate and the position weights in one step. This ablation separates their effects.
    "GRU + improved attention": "sa-sgru use_cnn=false skip=false",
}
SMNN_MODELS = {
    "SMNN": "smnn",
    "TextCNN": "text-cnn",
    "TextRNN": "text-rnn",
    "TextRCNN": "text-rcnn",
    "DPCNN": "dpcnn",
    "Att-BiLSTM": "att-bilstm",
    "Transformer": "text-transformer",
    "attention alone": "smnn use_cnn=false use_lstm=false",
    "attention + CNN": "smnn use_lstm=false",
    "attention + BiLSTM": "smnn use_cnn=false",
}
SCNN_MODELS = {"SCNN": "scnn", "FCN": "fcn"} | {
    cell.upper(): f"text-rnn cell={cell} hidden_sizes=32,64 pooling=mean dropout=0" for cell in ("rnn", "gru", "lstm")
}

_SIGMOID_MODELS = {title: f"{spec} epochs=8" for title, spec in (SCNN_MODELS | {"SCNN": "scnn sigmoid=true"}).items()}
_SOFTMAX_MODELS = {title: f"{spec} epochs=16" for title, spec in SCNN_MODELS.items()}
_FULL_TEXT_SETTINGS = "embedding_dim=20"
_CROPPED_TEXT_SETTINGS = "embedding_dim=20 crop=64"
# Alternative values for the training details that the SA-SGRU paper does not specify.
_SA_SGRU_VARIANTS = {
    "the `paper` preset": "sa-sgru",
    "no validation split, ten epochs with learning rate decay": "sa-sgru validation_share=0 decay=true epochs=10",
    "frozen GloVe vectors": "sa-sgru embedding_learning_rate=0",
    "no batch norm after max pooling": "sa-sgru batch_norm=false",
    "additional word dropout of 0.3": "sa-sgru word_dropout=0.3",
}
_KERNEL_SIZES = ["1,2,3", "2,3,4", "3,4,5", "2,3,4,5", "3,4,5,6"]


def _create_default_studies() -> dict[str, Study]:
    """Return the studies that run by default. The main studies are in ascending order of cost."""
    studies = {
        "scnn-bbc": Study("scnn", "bbc", SCNN_MODELS, (92.81, 89.52, 83.53, 84.13, 87.13), "embedding_dim=16"),
        "sa-sgru-r8": Study(
            "sa-sgru", "r8", SA_SGRU_MODELS, (94.51, 90.11, 90.68, 91.27, 90.98, 92.32, 90.02, 93.70, 93.41, 93.66)
        ),
        "lengths": Study("sa-sgru", "r8", _create_sweep("max_length", [16, 32, 64, 128, "all"], default="all")),
        "kernels": Study("sa-sgru", "r8", _create_sweep("kernel_sizes", _KERNEL_SIZES, default="2,3,4")),
        "hidden-sizes": Study("sa-sgru", "r8", _create_sweep("hidden_size", [32, 64, 128, 256], default=128)),
        "scnn-reviews": Study(
            "scnn",
            REVIEW_TRANSFER_CORPUS,
            {"SCNN, sigmoid": _SIGMOID_MODELS["SCNN"], "SCNN, softmax": _SOFTMAX_MODELS["SCNN"]},
            (78.6, 79.4),
            _FULL_TEXT_SETTINGS,
        ),
        "sa-sgru-imdb": Study("sa-sgru", "imdb", {"SA-SGRU": "sa-sgru"}, (90.22,)),
        "readings": Study("sa-sgru", "imdb", _SA_SGRU_VARIANTS, (90.22,)),
        "scnn-sigmoid": Study(
            "scnn", REVIEW_TRANSFER_CORPUS, _SIGMOID_MODELS, (78.60, 76.40, 68.35, 67.88, 68.89), _CROPPED_TEXT_SETTINGS
        ),
        "scnn-softmax": Study(
            "scnn", REVIEW_TRANSFER_CORPUS, _SOFTMAX_MODELS, (79.40, 76.95, 78.25, 79.25, 77.75), _CROPPED_TEXT_SETTINGS
        ),
        "smnn-thucnews": Study("smnn", "thucnews", SMNN_MODELS, (91.51, None, None, 90.46), "embedding_dim=300"),
        "sa-sgru-ag_news": Study(
            "sa-sgru", "ag_news", SA_SGRU_MODELS, (93.18, 88.08, 87.07, 87.36, 86.79, 87.89, 86.32, 90.84, 88.26, 88.65)
        ),
    }
    for fraction in TRAIN_FRACTIONS[:-1]:
        for name in ("smnn-thucnews", "sa-sgru-ag_news"):
            study = studies[name]
            studies[f"{name}-{fraction}"] = study._replace(
                model_specs={study.paper.upper(): study.paper}, published_accuracies=(), train_fraction=fraction
            )
    return studies


def _create_slow_studies(default_studies: dict[str, Study]) -> dict[str, Study]:
    imdb_accuracies = (90.22, 75.39, 84.82, 85.78, 87.23, 88.73, 78.45, 80.13, 85.78, 85.41)
    studies = {"sa-sgru-imdb-all": Study("sa-sgru", "imdb", SA_SGRU_MODELS, imdb_accuracies)}
    for name in ("scnn-sigmoid", "scnn-softmax"):
        studies[f"{name}-uncut"] = default_studies[name]._replace(shared_settings=_FULL_TEXT_SETTINGS)
    for corpus_name, max_lengths in (("ag_news", [15, 30, 45, 60]), ("imdb", [64, 128, 256, 512])):
        model_specs = _create_sweep("max_length", [*max_lengths, "all"], default="all")
        studies[f"lengths-{corpus_name}"] = Study("sa-sgru", corpus_name, model_specs)
        for name in ("kernels", "hidden-sizes"):
            studies[f"{name}-{corpus_name}"] = default_studies[name]._replace(corpus_name=corpus_name)
    return {name: study._replace(is_slow=True) for name, study in studies.items()}


STUDIES = _create_default_studies()
STUDIES |= _create_slow_studies(STUDIES)
