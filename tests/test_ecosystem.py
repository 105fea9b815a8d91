"""The base model, text pairs, and the libraries around transformers."""

import copy
import shutil

import datasets
import evaluate
import numpy as np
import peft
import pytest
import torch
from sentence_transformers import SentenceTransformer
from synthetic_data import ROOT, SMALL_SETTINGS, make_classifier, make_topic_data
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

import hybridtc
from hybridtc.constants import MAIN_MODELS
from hybridtc.serialization.model_directory import save_model

TEXTS, LABELS = make_topic_data(96, labels=range(3))
SETTINGS = {
    "sa-sgru": {name: value for name, value in SMALL_SETTINGS.items() if name != "learning_rate"},
    "smnn": {"embedding_dim": 16, "hidden_size": 4, "num_filters": 8, "num_layers": 1},
    "scnn": {"embedding_dim": 16},
}

for_main_models = pytest.mark.parametrize("name", MAIN_MODELS)


@pytest.fixture(scope="module")
def tokenizer():
    return hybridtc.build_tokenizer(TEXTS, "none")


def build_model(name, tokenizer, **settings):
    torch.manual_seed(0)
    return hybridtc.build_model(name, tokenizer, 3, "none", **SETTINGS[name] | settings)


def create_trainer(model, tokenizer, directory, encodings=None, labels=LABELS, model_init=None, **arguments):
    dataset = datasets.Dataset.from_dict({**(encodings or tokenizer(TEXTS)), "labels": labels})
    defaults = {"learning_rate": 0.02, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    options = {
        "processing_class": tokenizer,
        "model_init": model_init,
        "compute_metrics": hybridtc.ClassificationMetrics(),
    }
    return Trainer(model, TrainingArguments(directory, **defaults | arguments), None, dataset, dataset, **options)


@for_main_models
def test_released_model_gives_the_same_embeddings_through_every_interface(name, tmp_path):
    directory, texts = str(ROOT / "tests/released/format-1" / name), ["bread and cheese", "the 語 goal was new today"]
    classifier = hybridtc.TextClassifier.from_pretrained(directory)
    classifier.save_pretrained(tmp_path)
    expected = pytest.approx(hybridtc.TextClassifier.from_pretrained(tmp_path).embed(texts), abs=2e-3)
    encoder = SentenceTransformer(directory, device="cpu")
    assert encoder.encode(texts) == expected
    assert np.array([np.mean(states[0], 0) for states in pipeline("feature-extraction", directory)(texts)]) == expected
    classifier.model_.tuned = False
    assert classifier.embed(texts) == expected
    assert classifier.embed([]).shape == (0, encoder.get_embedding_dimension())


def test_nearest_embedding_has_the_same_topic(saved_model):
    embeddings = hybridtc.TextClassifier.from_pretrained(saved_model).embed(TEXTS)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert np.mean(np.array(LABELS)[(embeddings @ embeddings.T - np.eye(96)).argmax(1)] == LABELS) > 0.95


def test_attentions_are_distributions_over_the_tokens_that_the_layer_reads(tokenizer):
    inputs = tokenizer([" ".join(TEXTS[:3])], return_tensors="pt")
    model = build_model("sa-sgru", tokenizer).eval()
    model.branches["gru"][0].keep_logit.output.bias.data -= (
        model.branches["gru"][0].keep_logit(model.embedding(inputs["input_ids"])).median() + 1e-4
    )
    is_kept = ~model.skipped(inputs["input_ids"][0])
    ((weights,),) = model(**inputs, output_attentions=True).attentions[0]
    assert 8 < is_kept.sum() < len(is_kept)  # more than one window
    torch.testing.assert_close(weights.sum(1), is_kept.float())
    assert not weights[:, ~is_kept].any()
    (word_weights,) = build_model("smnn", tokenizer).base_model(**inputs, output_attentions=True).attentions
    assert word_weights.shape == (1, 1, 1, len(is_kept)) and word_weights.sum().item() == pytest.approx(1)


def test_freezing_the_base_model_leaves_the_head_trainable(tokenizer):
    model = build_model("sa-sgru", tokenizer)
    model.base_model.requires_grad_(False)
    assert {name.split(".")[0] for name, parameter in model.named_parameters() if parameter.requires_grad} == {"head"}
    assert type(AutoModel.from_config(model.config)).__name__ == "SaSgruModel"


@for_main_models
def test_model_learns_which_text_of_a_pair_has_a_word(name, tokenizer, tmp_path, start_server):
    pairs = [(["the soup", "the"][index % 2], ["the", "soup the"][index % 2]) for index in range(96)]
    labels = [index % 2 for index in range(96)]  # joined, every pair is "the soup the"
    trainer = create_trainer(
        build_model(name, tokenizer), tokenizer, tmp_path, tokenizer(pairs), labels, num_train_epochs=6
    )
    trainer.train()
    save_model(trainer.model, tokenizer, tmp_path / "model")
    inputs = [{"text": first, "text_pair": second} for first, second in pairs[:2]]
    assert [row["label"] for row in pipeline("text-classification", str(tmp_path / "model"))(inputs)] == [
        "LABEL_0",
        "LABEL_1",
    ]
    results = start_server(tmp_path / "model").post("/predict", json={"inputs": pairs[:2]}).json()
    assert [items[0]["label"] for items in results] == ["LABEL_0", "LABEL_1"]
    loaded_tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert loaded_tokenizer.sep_token_id not in loaded_tokenizer("the [SEP]\nsoup")["input_ids"]


@for_main_models
def test_peft_trains_every_adapter_and_merges_them(name, tokenizer, tmp_path):
    model = build_model(name, tokenizer)
    original = copy.deepcopy(model)
    layers = [
        layer_name
        for layer_name, layer in model.base_model.named_modules()
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Embedding)
        and getattr(layer, "groups", 1) == 1
    ]
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=layers, modules_to_save=["head"])
    trainer = create_trainer(peft.get_peft_model(model, config), tokenizer, tmp_path, num_train_epochs=6)
    trainer.train()
    assert trainer.evaluate()["eval_accuracy"] > 0.9
    assert all(tensor.any() for tensor_name, tensor in model.state_dict().items() if "lora_" in tensor_name)
    trainer.model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merged_model = peft.PeftModel.from_pretrained(original, tmp_path / "adapter").merge_and_unload().eval()
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        torch.testing.assert_close(
            merged_model(**inputs).logits.softmax(1), trainer.model(**inputs).logits.softmax(1), atol=2e-3, rtol=0
        )
    assert merged_model.get_engine() is not None


def test_adapter_gives_the_same_scores_through_both_loaders(saved_model, tmp_path):
    def load_base_model():
        return AutoModelForSequenceClassification.from_pretrained(saved_model)

    assert load_base_model().config.calibration
    config = peft.LoraConfig(target_modules=["embedding"], modules_to_save=["head"], init_lora_weights=False)
    peft.get_peft_model(load_base_model(), config).save_pretrained(tmp_path, save_embedding_layers=False)
    inputs = AutoTokenizer.from_pretrained(saved_model)(TEXTS[:4], padding=True, return_tensors="pt")
    torch.testing.assert_close(
        AutoModelForSequenceClassification.from_pretrained(tmp_path)(**inputs).logits,
        peft.PeftModel.from_pretrained(load_base_model(), tmp_path)(**inputs).logits,
    )


def test_base_model_saved_over_its_classifier_is_reported_as_headless(saved_model, tmp_path):
    shutil.copytree(saved_model, tmp_path, dirs_exist_ok=True)
    AutoModel.from_pretrained(tmp_path).save_pretrained(tmp_path)
    with pytest.raises(hybridtc.HybridtcError, match="holds a base model"):
        hybridtc.TextClassifier.from_pretrained(tmp_path)


@for_main_models
def test_hyperparameter_search_finds_the_learning_rate(name, tokenizer, tmp_path):
    trainer = create_trainer(
        None, tokenizer, tmp_path, model_init=lambda: build_model(name, tokenizer), num_train_epochs=2
    )
    best_run = trainer.hyperparameter_search(
        lambda trial: {"learning_rate": [1e-7, 0.02][trial.suggest_int("index", trial.number, trial.number)]},
        lambda metrics: metrics["eval_loss"],
        n_trials=2,
        backend="optuna",
    )
    assert best_run.hyperparameters == {"index": 1}


def test_label_smoothing_keeps_the_skip_penalty(tokenizer, tmp_path):
    def train_model(smoothing):
        model = build_model("sa-sgru", tokenizer, skip_penalty=10)
        arguments = {"max_steps": 2, "gradient_accumulation_steps": 2, "optim": "sgd", "max_grad_norm": 0}
        result = create_trainer(model, tokenizer, tmp_path, label_smoothing_factor=smoothing, **arguments).train()
        return result.training_loss, model.state_dict()

    torch.testing.assert_close(train_model(1e-9), train_model(0), atol=1e-5, rtol=0)


@for_main_models
def test_compiled_model_matches_eager(name, tokenizer):
    model = build_model(name, tokenizer, **{} if name == "scnn" else {"kernel_sizes": [2]}).eval()
    inputs = tokenizer(TEXTS[:4], padding=True, return_tensors="pt")
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model)(**inputs).logits, model(**inputs).logits, atol=2e-3, rtol=0)


def test_evaluator_scores_a_saved_model(saved_model, classifier):
    class Accuracy(evaluate.Metric):  # `evaluate.load` needs the network
        def _info(self):
            features = datasets.Features(predictions=datasets.Value("int64"), references=datasets.Value("int64"))
            return evaluate.MetricInfo("", "", features)

        def _compute(self, predictions, references):
            return {"accuracy": np.mean(np.equal(predictions, references))}

    data = datasets.Dataset.from_dict({"text": TEXTS, "label": LABELS})
    results = evaluate.evaluator("text-classification").compute(
        str(saved_model), data, metric=Accuracy(), label_mapping=classifier.model_.config.label2id
    )
    assert results["accuracy"] == classifier.score(*make_topic_data(96)) > 0.9


def test_private_repository_loads_by_revision_with_a_token(hub, classifier):
    make_classifier().fit(*make_topic_data(60, labels=("a", "b"))).push_to_hub("org/versions", token="hf_owner")
    classifier.push_to_hub("org/versions", token="hf_owner", revision="next")
    repository = hub.repositories["org/versions"]
    repository.token = "hf_owner"
    for revision, label_count in (("main", 2), ("next", 3), (repository.branches["next"].commit_hash, 3)):
        options = {"revision": revision, "token": "hf_owner"}
        assert (
            AutoModelForSequenceClassification.from_pretrained("org/versions", **options).config.num_labels
            == label_count
        )
        assert len(pipeline("text-classification", "org/versions", top_k=None, **options)("soup")[0]) == label_count
        assert len(hybridtc.TextClassifier.from_pretrained("org/versions", **options).classes_) == label_count
    with pytest.raises(hybridtc.HybridtcError, match="hf auth login"):
        hybridtc.TextClassifier.from_pretrained("org/versions", revision="other")
