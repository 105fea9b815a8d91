"""The contract checks, on every built-in architecture and on its ablations."""

import pytest

from hybridtc.models.registry import ARCHITECTURES
from hybridtc.testing import checks, contract, model_tester

REDUCED_SIZES = {"dpcnn": {"num_filters": 12}, "text-transformer": {"head_size": 4, "attention_window": 32}}
MODELS = [(model_type, REDUCED_SIZES.get(model_type, {})) for model_type in ARCHITECTURES]
SHORTCUT_SETTINGS = {"shortcut_buckets": 512, "shortcut_features": 300, "first_stage_dim": 8}
ABLATIONS = [
    ("sa-sgru", {"use_gru": False, "kernel_sizes": [3], "batch_norm": False}),
    ("sa-sgru", {"use_cnn": False, "skip": False, "position_weights": False}),
    ("sa-sgru", {"max_length": 4, "abstain_on_unknown": True}),
    ("smnn", {"use_cnn": False, "use_lstm": False}),
    ("smnn", {"use_lstm": False, "text_order": False}),
    ("scnn", {"sigmoid": True, "num_labels": 2}),
    ("scnn", {"average_probabilities": False}),
    ("text-rnn", {"cell": "rnn", "bidirectional": True, "hidden_sizes": [8, 12]}),
    ("text-rnn", {"cell": "gru", "pooling": "mean"}),
]

test_contract = contract(*MODELS, ("sa-sgru", SHORTCUT_SETTINGS), ("scnn", SHORTCUT_SETTINGS))


@pytest.mark.parametrize(("model_type", "settings"), [*MODELS, *ABLATIONS], ids=str)
def test_built_in_architecture_runs_on_the_engine(model_type, settings):
    assert model_tester.ModelTester(model_type, settings).create_model().eval().get_engine() is not None


@pytest.mark.parametrize(("model_type", "settings"), ABLATIONS, ids=str)
def test_ablation_passes_core_checks(model_type, settings, monkeypatch):
    monkeypatch.setattr(model_tester, "NUM_LABELS", settings.get("num_labels", model_tester.NUM_LABELS))
    tester = model_tester.ModelTester(model_type, settings)
    checks.check_batch_invariance(tester)
    checks.check_kernels_match_reference(tester)
    checks.check_plan_matches_reference(tester)
    checks.check_save_load_round_trip(tester)
    checks.check_onnx_export(tester)
