"""The base classes and the architectures. Importing an architecture's module registers it."""

from importlib import import_module

from hybridtc.models.registry import load_plugins

for _module_name in (
    "sa_sgru",
    "smnn",
    "scnn",
    "baselines.text_cnn",
    "baselines.text_rnn",
    "baselines.text_rcnn",
    "baselines.cnn_lstm",
    "baselines.lstm_cnn",
    "baselines.dpcnn",
    "baselines.att_bilstm",
    "baselines.text_transformer",
    "baselines.fcn",
):
    import_module(f"{__name__}.{_module_name}")
load_plugins()
