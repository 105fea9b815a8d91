"""Small, fast text classifiers that are ordinary Hugging Face models.

Importing this package registers every architecture with the Auto classes. Importing transformers takes seconds, so
registration runs in a post-import hook and the public names are imported lazily. `hybridtc --help` triggers neither.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from hybridtc.classifier import TextClassifier
    from hybridtc.comparison.grid_search import compare_models
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.errors import HybridtcError
    from hybridtc.evaluation.module import ClassificationMetrics
    from hybridtc.factory import build_model
    from hybridtc.models.base import TextModel
    from hybridtc.models.config import TextModelConfig
    from hybridtc.models.registry import architecture, register
    from hybridtc.models.sa_sgru import SaSgruConfig, SaSgruForSequenceClassification
    from hybridtc.models.scnn import ScnnConfig, ScnnForSequenceClassification
    from hybridtc.models.smnn import SmnnConfig, SmnnForSequenceClassification
    from hybridtc.regressor import TextRegressor
    from hybridtc.serialization.hub_upload import HubTarget
    from hybridtc.tokenizer_factory import build_tokenizer
    from hybridtc.training.audit import audit_labels
    from hybridtc.training.command import run_training
    from hybridtc.utils.constraints import bounded

__version__ = "0.2.0"

_LAZY_IMPORTS = {
    "ClassificationMetrics": "evaluation.module",
    "HubTarget": "serialization.hub_upload",
    "HybridtcError": "errors",
    "ReadOptions": "data.read_options",
    "SaSgruConfig": "models.sa_sgru",
    "SaSgruForSequenceClassification": "models.sa_sgru",
    "ScnnConfig": "models.scnn",
    "ScnnForSequenceClassification": "models.scnn",
    "SmnnConfig": "models.smnn",
    "SmnnForSequenceClassification": "models.smnn",
    "TextClassifier": "classifier",
    "TextModel": "models.base",
    "TextModelConfig": "models.config",
    "TextRegressor": "regressor",
    "architecture": "models.registry",
    "audit_labels": "training.audit",
    "bounded": "utils.constraints",
    "build_model": "factory",
    "build_tokenizer": "tokenizer_factory",
    "compare_models": "comparison.grid_search",
    "register": "models.registry",
    "run_training": "training.command",
}
__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'hybridtc' has no attribute {name!r}")
    return getattr(import_module(f"hybridtc.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_IMPORTS]


wrapt.register_post_import_hook(lambda _: import_module("hybridtc.models"), "transformers")
