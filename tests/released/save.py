"""Save a tiny model, with its probabilities, for each architecture that has none in the current format version.

These are backward-compatibility fixtures that later releases must load, so never modify or delete one.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from synthetic_data import make_classifier, make_topic_data

from hybridtc.constants import FORMAT_VERSION
from hybridtc.models.registry import ARCHITECTURES

TEXTS = ["bread and soup", "The team saw a new loan.", "goals", "", "the " * 20 + "bank"]
TINY_SIZE = 4


def make_tiny_settings(model_type):
    settings = {}
    for name, default in ARCHITECTURES[model_type].config_class.get_default_settings().items():
        if type(default) is int and default > TINY_SIZE:
            settings[name] = TINY_SIZE
        elif isinstance(default, list) and default[0] > 8:  # layer sizes, as opposed to kernel sizes
            settings[name] = [TINY_SIZE] * len(default)
    settings |= {"vocab_size": 60, "shortcut_megabytes": 0.004, "learning_rate": 0.02, "batch_size": 8}
    if model_type == "sa-sgru":
        settings["batch_norm"] = True  # the default preset disables it
    return settings


def main():
    output_directory = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    scores_path = output_directory / "scores.json"
    scores = json.loads(scores_path.read_bytes()) if scores_path.exists() else {}
    for model_type in ARCHITECTURES:
        if model_type in scores:
            continue
        classifier = make_classifier(model_type, epochs=10, settings=make_tiny_settings(model_type))
        classifier.fit(*make_topic_data(150, noise=0.3)).save_pretrained(output_directory / model_type)
        (output_directory / model_type / "README.md").unlink()
        probabilities = classifier.predict_proba(TEXTS).astype(float).round(5).tolist()
        scores[model_type] = dict(zip(TEXTS, probabilities, strict=True))
    scores_path.write_text(json.dumps(scores, indent=1) + "\n")


if __name__ == "__main__":
    main()
