"""Defaults and limits that several layers share."""

DEFAULT_MODEL = "sa-sgru"
MAIN_MODELS = ("sa-sgru", "smnn", "scnn")
DEFAULT_VECTORS = "glove.6B.100d"  # of `build_model`, `build_tokenizer` and the `paper` preset
AUTO = "auto"  # lets training choose the vectors or the teacher

FORMAT_VERSION = 2  # of saved models

MAX_LABELS = 20_000
MAX_VOCABULARY = 10_000_000
MAX_TABLE_BYTES = 128 << 20  # of an engine's lookup tables
MAX_PARAMETERS = 2_000_000_000
MAX_TOKENS = 10_000_000  # in one text: kernels count positions in float32

# How tables and the model card name the JSON fields whose keys do not say it.
METRIC_TITLES = {
    "answered": "coverage",
    "answered_precision": "decided precision",
    "precision_asked": "target precision",
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "r2": "R squared",
}

# The values of a model's `token_roles`. Saved models depend on them.
WORD, CONTINUATION, PUNCTUATION = range(3)
