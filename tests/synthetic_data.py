"""Small synthetic datasets, fast training settings and helpers that the tests share."""

import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordPiece

import hybridtc

ROOT = Path(__file__).parents[1]
TOPICS = {
    "food": ["bread", "cheese", "soup", "apple", "dinner", "oven"],
    "money": ["bank", "stocks", "price", "loan", "market", "profit"],
    "sport": ["goal", "team", "match", "coach", "league", "score"],
}
RATINGS = (1000, 1200, 1400)  # far from a mean of 0 and a variance of 1
FILLER_WORDS = [
    "the",
    "a",
    "of",
    "was",
    "very",
    "today",
    "new",
    "and",
    "in",
    "we",
    "saw",
    "good",
    "film",
    "it",
    "is",
    "on",
]
SMALL_SETTINGS = {"embedding_dim": 16, "hidden_size": 8, "num_filters": 8, "attention_window": 8, "learning_rate": 0.01}
FAST_TRAINING_ARGUMENTS = [
    "--model",
    "scnn",
    "--vectors",
    "none",
    "--epochs",
    "4",
    "--set",
    "embedding_dim=16",
    "--set",
    "refit=false",
]


def make_sentence(keywords, generator):
    """Return two of `keywords` and 4 to 9 filler words, in random order."""
    words = [*generator.sample(keywords, 2), *generator.choices(FILLER_WORDS, k=generator.randint(4, 9))]
    generator.shuffle(words)
    return " ".join(words)


def make_topic_data(row_count, seed=0, labels=tuple(TOPICS), noise=0.0):
    """Return the texts and labels of a balanced single-label dataset.

    Args:
        row_count: Number of texts.
        seed: Random seed.
        labels: The label of each topic, in the order of `TOPICS`. Fewer labels select fewer topics.
        noise: Fraction of texts whose keywords come from two random topics, regardless of their label.
    """
    generator = random.Random(seed)
    keywords_by_topic = list(TOPICS.values())
    topic_indices = [row_index % len(labels) for row_index in range(row_count)]
    texts = []
    for topic_index in topic_indices:
        if generator.random() < noise:
            keywords = [generator.choice(topic_keywords) for topic_keywords in keywords_by_topic]
        else:
            keywords = keywords_by_topic[topic_index]
        texts.append(make_sentence(keywords, generator))
    return texts, [labels[topic_index] for topic_index in topic_indices]


def make_multi_label_data(row_count, num_labels, seed=0):
    """Return texts and label lists. Each label has one keyword. Every tenth text has no label, and the rest two."""
    generator = random.Random(seed)
    label_counts = [0 if row_index % 10 == 0 else 2 for row_index in range(row_count)]
    label_ids = [generator.sample(range(num_labels), label_count) for label_count in label_counts]
    texts = [make_sentence([f"word{label_id}" for label_id in row] or FILLER_WORDS, generator) for row in label_ids]
    return texts, [sorted(f"tag{label_id}" for label_id in row) for row in label_ids]


def make_classifier(model="scnn", epochs=5, settings=None, **options):
    """Return an unfitted `TextClassifier` with small defaults and no pretrained vectors."""
    settings = {"embedding_dim": 16, "refit": False, **(settings or {})}
    return hybridtc.TextClassifier(model, **{"vectors": "none", **options}, epochs=epochs, settings=settings)


def make_rating_data(row_count, seed=0):
    """Return texts and numbers: `RATINGS` of each text's topic, plus noise with a standard deviation of 20."""
    generator = random.Random(seed)
    texts, ratings = make_topic_data(row_count, seed, labels=RATINGS)
    return texts, [round(generator.gauss(rating, 20), 2) for rating in ratings]


def make_regressor(**options):
    """Return an unfitted `TextRegressor` with the defaults of `make_classifier`."""
    parameters = make_classifier(**options).get_params()
    del parameters["precision"]
    return hybridtc.TextRegressor(**parameters)


def write_csv(path, rows, header=("text", "label")):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return Path(path)


def make_vectors(dim, seed=0):
    """Return word vectors that are clustered by topic.

    Each cluster also has its topic's name and the word `unseen<topic>`, which `make_topic_data` never generates.
    """
    generator = random.Random(seed)
    clusters = [[*keywords, f"unseen{topic}", topic] for topic, keywords in TOPICS.items()]
    clusters += [[word] for word in FILLER_WORDS]
    vectors = {}
    for words in clusters:
        centroid = [generator.gauss(0, 1) for _ in range(dim)]
        vectors |= {word: [mean + generator.gauss(0, 0.1) for mean in centroid] for word in words}
    return vectors


def write_vectors(path, dim=16):
    """Write `make_vectors` in GloVe format."""
    lines = (" ".join([word, *(f"{value:.4f}" for value in vector)]) for word, vector in make_vectors(dim).items())
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(path)


def write_static_model(directory, dim=32, layout="model2vec"):
    """Write `make_vectors` as a static embedding in the format of model2vec, or of "sentence-transformers"."""
    vectors = {"[UNK]": [0.0] * dim} | make_vectors(dim, seed=1)
    directory = model_directory = Path(directory)
    if layout == "model2vec":
        name, config, tensor_name = "config.json", {"model_type": "model2vec"}, "embeddings"
    else:
        module = {"path": "0_StaticEmbedding", "type": "sentence_transformers.models.StaticEmbedding"}
        name, config, tensor_name = "modules.json", [module], "embedding.weight"
        model_directory = directory / module["path"]
    model_directory.mkdir(parents=True)
    (directory / name).write_text(json.dumps(config))
    (directory / "README.md").write_text("---\nlicense: mit\n---\n")
    tokenizer = Tokenizer(WordPiece({word: index for index, word in enumerate(vectors)}, unk_token="[UNK]"))
    tokenizer.save(str(model_directory / "tokenizer.json"))
    save_file({tensor_name: np.array(list(vectors.values()), np.float32)}, model_directory / "model.safetensors")
    return directory


def write_encoder(directory, dim=32):
    """Write a one-layer BERT whose word embeddings are `make_vectors`."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    vectors = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]"], [0.0] * dim) | make_vectors(dim, seed=2)
    BertTokenizer(vocab={word: index for index, word in enumerate(vectors)}).save_pretrained(directory)
    sizes = {"hidden_size": dim, "intermediate_size": dim, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=len(vectors), **sizes))
    model.embeddings.word_embeddings.weight.data = torch.tensor(list(vectors.values()))
    model.save_pretrained(directory)
    return Path(directory)


def parse_json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def run_python(*arguments, **environment):
    """Run Python in a subprocess with extra `environment` variables, assert that it succeeds, and return its stdout."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, capture_output=True, timeout=400
    )
    assert process.returncode == 0, process.stderr.decode(errors="replace")[-3000:]
    return process.stdout.decode()
