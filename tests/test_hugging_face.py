"""Integration with `Trainer`, Accelerate, `pipeline`, the Auto classes and the Hub, and their example scripts."""

import json
import shlex
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import stock_trainer
import train as train_example
import untrained_checkpoint
from synthetic_data import FAST_TRAINING_ARGUMENTS, ROOT, make_topic_data, run_python, write_csv, write_vectors
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    pipeline,
)

import hybridtc


def make_dataset(row_count, seed, num_labels):
    texts, labels = make_topic_data(row_count, seed, labels=range(num_labels))
    return datasets.Dataset.from_dict({"text": texts, "label": labels})


def run_tutorial(checkpoint, output_directory, labels, model_kwargs=None, **training_kwargs):
    """Fine-tune `checkpoint` as in the text classification guide of transformers, and return the `Trainer`."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    dataset = datasets.DatasetDict(
        train=make_dataset(400, seed=0, num_labels=len(labels)),
        test=make_dataset(60, seed=1, num_labels=len(labels)),
    )
    dataset = dataset.map(lambda examples: tokenizer(examples["text"], truncation=True), batched=True)
    model = AutoModelForSequenceClassification.from_pretrained(
        checkpoint,
        num_labels=len(labels),
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        **(model_kwargs or {}),
    )
    training_args = TrainingArguments(
        output_dir=output_directory,
        learning_rate=2e-3,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=16,
        weight_decay=0.01,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        **{"num_train_epochs": 2} | training_kwargs,
    )
    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=dataset["train"],
        eval_dataset=dataset["test"],
        processing_class=tokenizer,
        data_collator=DataCollatorWithPadding(tokenizer=tokenizer),
        compute_metrics=hybridtc.ClassificationMetrics(),
    )
    trainer.train()
    return trainer


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("untrained")
    untrained_checkpoint.main(directory / "model", "sa-sgru", write_vectors(directory / "vectors.txt"))
    return directory / "model"


def test_pushed_models_load_by_repo_id_in_new_process(hub, checkpoint, classifier, cli, data, tmp_path):
    labels = ["food", "money", "sport"]
    trainer = run_tutorial(checkpoint, tmp_path / "run", labels, push_to_hub=True, hub_model_id="org/trainer")
    assert trainer.evaluate()["eval_accuracy"] > 0.95
    trainer.push_to_hub()
    classifier.model_.push_to_hub("org/model")
    classifier.tokenizer_.push_to_hub("org/model")
    classifier.push_to_hub("org/classifier")
    cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, "--push-to-hub", "org/cli", "--public")
    assert hub.repositories["org/classifier"].private
    assert not hub.repositories["org/cli"].private
    assert hub.repositories["org/cli"].files.keys() == {path.name for path in Path("model").iterdir()}

    script = """if True:
        import json, sys
        from transformers import AutoModelForSequenceClassification, pipeline
        text = "bread and cheese"
        assert "hybridtc" not in sys.modules
        predictions = pipeline("text-classification", model="org/classifier", trust_remote_code=True)(text)
        for repo_id in ("org/trainer", "org/model", "org/cli"):
            predictions += pipeline("text-classification", model=repo_id)(text)
        state_dict = AutoModelForSequenceClassification.from_pretrained("org/classifier").state_dict()
        print(json.dumps([predictions, {name: tensor.tolist() for name, tensor in state_dict.items()}]))
    """
    predictions, state_dict = json.loads(run_python("-c", script))
    assert [prediction["label"] for prediction in predictions] == ["food"] * 4
    assert predictions[0]["score"] == pytest.approx(classifier.predict_proba(["bread and cheese"]).max(), abs=1e-5)
    assert state_dict == {name: tensor.tolist() for name, tensor in classifier.model_.state_dict().items()}
    assert hybridtc.TextClassifier.from_pretrained("org/trainer").predict(["a goal"]) == ["sport"]


def test_failed_push_keeps_local_model_and_prints_retry_command(hub, cli, data):
    hub.reject_after_bytes = 0
    stderr = cli(
        "train", data, "-o", "my model", *FAST_TRAINING_ARGUMENTS, "--push-to-hub", "org/x", expected_exit_code=1
    ).stderr
    hub.reject_after_bytes = None
    retry_command = stderr.rpartition("so run `")[2].rpartition("`")[0]
    run_python(*shlex.split(retry_command)[1:])
    assert hub.repositories["org/x"].private
    assert "model.safetensors" in hub.repositories["org/x"].files
    assert len(hybridtc.TextClassifier.from_pretrained("my model").classes_) == 3


def test_trainer_fine_tunes_model_with_shortcut_on_new_labels(saved_model, tmp_path):
    model_kwargs = {"ignore_mismatched_sizes": True}
    trainer = run_tutorial(saved_model, tmp_path, ["eat", "pay"], model_kwargs, num_train_epochs=6)
    assert trainer.evaluate()["eval_accuracy"] > 0.95
    assert trainer.model.config.calibration is None
    assert trainer.model.shortcut.weight.any()


def test_pipeline_does_not_truncate_long_text(saved_model):
    text_pipeline = pipeline("text-classification", model=saved_model)
    assert text_pipeline(["the " * 100_000 + "goal team", ""])[0]["label"] == "sport"


def test_classification_metrics_support_multi_label_references():
    metrics = hybridtc.ClassificationMetrics()
    scores = metrics.compute(predictions=[[2.0, -2.0], [2.0, 2.0]], references=np.array([[1.0, 0], [0, 1]]))
    assert (scores["accuracy"], scores["micro_f1"]) == (0.5, 0.8)


def test_stock_trainer_example_trains_accurate_model(tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        write_csv(tmp_path / f"{split}.csv", zip(*make_topic_data(90, seed), strict=True))
    assert stock_trainer.main(str(tmp_path), str(tmp_path / "out"), "sa-sgru", "none", steps=30) > 0.9


def test_train_example_flags_override_recipe(data, tmp_path, monkeypatch):
    flags = f"--model scnn --vectors none --learning_rate 0.02 --num_train_epochs 3 --output_dir {tmp_path / 'out'}"
    monkeypatch.setattr(sys, "argv", ["train.py", "--data", str(data), *flags.split()])
    train_example.main()
    recipe = json.loads((tmp_path / "out/config.json").read_bytes())["recipe"]
    assert (recipe["learning_rate"], recipe["epochs"], recipe["batch_size"]) == (0.02, 3, 16)


def test_examples_train_on_two_ranks_and_push_a_model_that_a_new_process_loads(hub, tmp_path):
    train_data = make_topic_data(1200, noise=0.3)
    test_data = make_topic_data(1500, seed=1, noise=0.3)
    data_path = write_csv(tmp_path / "data.csv", zip(*train_data, strict=True))
    recipe_directory = tmp_path / "recipe"
    loop_directory = tmp_path / "loop"
    flags = "--vectors none --set hidden_size=8 num_filters=8 epochs=3 refit=false"
    flags += " --push_to_hub --hub_model_id org/sa-sgru-agnews"
    script_path = tmp_path / "run_examples.py"
    script_path.write_text(
        f"""if True:
        import os, sys
        sys.path.insert(0, {str(ROOT / "examples")!r})
        assert os.environ["WORLD_SIZE"] == "2"
        import accelerate_loop, train
        sys.argv[1:] = ["--data", {str(data_path)!r}, "--output_dir", {str(recipe_directory)!r}, *{flags.split()}]
        train.main()
        accelerate_loop.main({str(data_path)!r}, {str(loop_directory)!r}, "none", epochs=2)
        """
    )
    launch_flags = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port 0"
    output = run_python(*launch_flags.split(), script_path, ACCELERATE_USE_CPU="true")
    assert output.count("Saved in") == 1
    assert not recipe_directory.with_suffix(".checkpoints").exists()

    settings = {"hidden_size": 8, "num_filters": 8, "refit": False}
    single_process_classifier = hybridtc.TextClassifier(vectors="none", epochs=3, settings=settings).fit(*train_data)
    distributed_classifier = hybridtc.TextClassifier.from_pretrained(recipe_directory)
    assert distributed_classifier.tokenizer_.vocab == single_process_classifier.tokenizer_.vocab
    assert distributed_classifier.model_.config.calibration["scores"]["rows"] == 240
    expected_accuracy = single_process_classifier.score(*test_data)
    assert distributed_classifier.score(*test_data) == pytest.approx(expected_accuracy, abs=0.02)
    assert hybridtc.TextClassifier.from_pretrained(loop_directory).score(*test_data) > 0.7

    script = """if True:
        import json, hybridtc
        from transformers import AutoModelForSequenceClassification, pipeline
        model = AutoModelForSequenceClassification.from_pretrained("org/sa-sgru-agnews")
        print(json.dumps([type(model).__name__, *pipeline("text-classification", model="org/sa-sgru-agnews")("soup")]))
    """
    score = pytest.approx(distributed_classifier.predict_proba(["soup"]).max(), abs=1e-5)
    assert json.loads(run_python("-c", script)) == [
        "SaSgruForSequenceClassification",
        {"label": "food", "score": score},
    ]
