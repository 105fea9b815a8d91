"""Knowledge distillation."""

import json
from pathlib import Path

import pytest
import torch
from synthetic_data import FAST_TRAINING_ARGUMENTS, make_classifier, make_multi_label_data, make_topic_data, write_csv
from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

from hybridtc import HybridtcError, TextClassifier
from hybridtc.training import teacher
from hybridtc.training.teacher import Teacher


def test_distill_trains_on_unlabelled_text_and_caches_teacher_logits(cli, saved_model, monkeypatch):
    monkeypatch.setattr(teacher, "_CHUNK_TEXTS", 100)
    Path("texts.txt").write_text("\n".join(make_topic_data(300, seed=6)[0]))
    text_counts = []
    compute_logits = Teacher.compute_outputs

    def interrupt_third_call(self, texts):
        text_counts.append(len(texts))
        if len(text_counts) == 3:
            raise KeyboardInterrupt
        return compute_logits(self, texts)

    monkeypatch.setattr(Teacher, "compute_outputs", interrupt_third_call)
    cli("distill", saved_model, "texts.txt", "-o", "student", *FAST_TRAINING_ARGUMENTS, expected_exit_code=130)
    summary = cli("distill", saved_model, "texts.txt", "-o", "student", *FAST_TRAINING_ARGUMENTS, "--resume").stdout
    assert text_counts.count(100) == 4
    assert "times the teacher's" in summary
    record = json.loads(Path("student/config.json").read_bytes())["recipe"]["distillation"]
    assert record["agreement"] > 0.9
    assert 25 <= record["rows"] <= 33
    assert TextClassifier.from_pretrained("student").score(*make_topic_data(60, seed=7)) > 0.9


@pytest.fixture
def bert_directory(tmp_path):
    """Save a randomly initialized BERT classifier with a maximum length of 8 tokens."""
    vocabulary = {token: index for index, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]"])}
    BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8}
    config = BertConfig(vocab_size=5, id2label={0: "SPORT", 1: "FOOD", 2: "MONEY"}, **sizes)
    BertForSequenceClassification(config).save_pretrained(tmp_path)
    return tmp_path


def test_distill_uses_true_labels_and_maps_them_to_teacher_names(bert_directory):
    texts, labels = make_topic_data(150)
    student = make_classifier(epochs=8).distill(bert_directory, [*texts, "no label"], [*labels, None])
    assert list(student.model_.config.id2label.values()) == ["SPORT", "FOOD", "MONEY"]
    assert student.score(texts, [label.upper() for label in labels]) > 0.9
    with pytest.raises(HybridtcError, match="no label 'music'"):
        make_classifier().distill(bert_directory, ["a"], ["music"])


def test_teacher_without_classification_head_is_rejected(bert_directory, cli):
    BertModel.from_pretrained(bert_directory).save_pretrained(bert_directory)
    data = write_csv("a.csv", [["a"]], ["text"])
    random_state = torch.get_rng_state()
    assert (
        "not a trained classifier" in cli("distill", bert_directory, data, "-o", "student", expected_exit_code=1).stderr
    )
    assert torch.get_rng_state().equal(random_state)


def test_distill_supports_multi_label_teacher(tmp_path):
    make_classifier().fit(*make_multi_label_data(300, 4)).save_pretrained(tmp_path)
    texts, labels = make_multi_label_data(300, 4, seed=1)
    student = make_classifier().distill(tmp_path, texts, [*labels[:100], *[None] * 200])
    assert student.evaluate(*make_multi_label_data(100, 4, seed=2))["micro_f1"] > 0.9
