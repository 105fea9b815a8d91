"""Architectures from plugins and scripts, and the bugs in them that the contract checks must detect."""

import os
import shutil

import pytest
import torch
from huggingface_hub.dataclasses import strict
from synthetic_data import ROOT, run_python
from torch import nn

import hybridtc
from hybridtc.layers import mean_pool
from hybridtc.models.registry import ARCHITECTURES
from hybridtc.testing import checks
from hybridtc.testing.convention_checks import CONVENTION_CHECKS
from hybridtc.testing.model_tester import ModelTester


def install_mock_plugin(site_directory, name, source):
    (site_directory / f"{name}.py").write_text(source)
    dist_info = site_directory / f"{name}-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[hybridtc.architectures]\n{name} = {name}\n")


def test_example_plugin_installs_trains_and_loads(tmp_path, data, cli):
    site_directory = tmp_path / "site"
    plugin_directory = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin")
    pip_flags = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site_directory]
    run_python("-m", "pip", "install", *pip_flags, plugin_directory)
    plugin_source = (plugin_directory / "hybridtc_gated_cnn/__init__.py").read_text()
    install_mock_plugin(site_directory, "broken", "import nonexistent_module")
    install_mock_plugin(site_directory, "conflicting", plugin_source.replace("gated-cnn", "smnn"))
    python_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))

    script = """if True:
        import contextlib, sys, pytest
        sys.stderr = sys.stdout
        from hybridtc.cli import main
        for command in (["models"], "train data.csv -o model --model gated-cnn --vectors none --epochs 4".split()):
            sys.argv[1:] = command
            with contextlib.suppress(SystemExit):
                main()
        sys.exit(pytest.main(["-q", "plugin/tests", "-k", "not two_ranks"]))
    """
    output = run_python("-c", script, PYTHONPATH=python_path)
    assert "hybridtc-gated-cnn" in output
    assert f"{len(checks.CHECKS) + len(CONVENTION_CHECKS)} passed" in output
    assert "'broken' of the package 'broken' failed to load (ModuleNotFoundError" in output
    assert "model_type='smnn' is already used by hybridtc.models.smnn" in output

    script = "import hybridtc, transformers; print(transformers.pipeline('text-classification', 'model')('a goal'))"
    assert "'sport'" in run_python("-c", script, PYTHONPATH=python_path)
    # The plugin is not installed in this process.
    assert "the package 'hybridtc-gated-cnn'" in cli("predict", "model", data, expected_exit_code=1).stderr


class MeanPoolingModel(hybridtc.TextModel):
    def build(self, config):
        return config.embedding_dim

    def encode(self, batch):
        return mean_pool(batch)


class UnmaskedPoolingModel(MeanPoolingModel):
    def encode(self, batch):
        return batch.vectors.mean(1)


class UnsavedBufferModel(MeanPoolingModel):
    def build(self, config):
        self.scale = nn.Buffer(torch.rand(config.embedding_dim) + 1, persistent=False)
        return config.embedding_dim

    def encode(self, batch):
        return mean_pool(batch) * self.scale


class UnusedParameterModel(MeanPoolingModel):
    def build(self, config):
        self.projection = nn.Linear(2, 2)
        return config.embedding_dim


@pytest.fixture
def register_model():
    """Yield a function that registers a model class under its own name until the test ends, and returns a tester."""

    def register_subclass(base_class):
        model_type = base_class.__name__
        config_class = type("Config", (hybridtc.TextModelConfig,), {"model_type": model_type})
        hybridtc.register(type(model_type, (base_class,), {"config_class": config_class}))
        return ModelTester(model_type, {})

    original_model_types = set(ARCHITECTURES)
    yield register_subclass
    for model_type in ARCHITECTURES.keys() - original_model_types:
        del ARCHITECTURES[model_type]


@pytest.mark.parametrize(
    ("model_class", "check", "expected_message"),
    [
        (UnmaskedPoolingModel, checks.check_batch_invariance, "depends on padding"),
        (UnsavedBufferModel, checks.check_save_load_round_trip, "scale differs after saving and loading"),
        (UnusedParameterModel, checks.check_all_parameters_have_gradients, "projection.weight is unused"),
    ],
)
def test_contract_check_detects_bug(register_model, model_class, check, expected_message):
    check(ModelTester("fcn", {}))
    with pytest.raises(AssertionError, match=expected_message):
        check(register_model(model_class))


def test_register_replaces_class_with_same_qualified_name(register_model):
    register_model(MeanPoolingModel)
    checks.check_save_load_round_trip(register_model(MeanPoolingModel))


def test_register_rejects_model_type_of_transformers(register_model):
    with pytest.raises(hybridtc.HybridtcError, match="model_type='bert' is already used by transformers"):
        register_model(type("bert", (MeanPoolingModel,), {}))


def test_config_validates_only_declared_and_inherited_bounds():
    @strict
    class DilatedConfig(hybridtc.TextModelConfig):
        dilation_rate: int = 2
        extra_layers: int = 0
        bucket_count: int = 100_000
        dropout: float | int = 0.1

    DilatedConfig().check_settings()
    with pytest.raises(hybridtc.HybridtcError, match="dropout must be from 0"):
        DilatedConfig(dropout=2).check_settings()
