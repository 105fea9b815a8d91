"""Train with the stock `Trainer`, using only `build_tokenizer` and `build_model` from hybridtc.

python examples/stock_trainer.py fancyzhx/ag_news out/stock
"""

import argparse

from datasets import ClassLabel, load_dataset
from transformers import Trainer, TrainingArguments

import hybridtc


def main(source: str, output_directory: str, architecture: str, vectors: str, steps: int) -> float:
    """Train and save a model, and return its test accuracy."""
    dataset = load_dataset(source)
    if not isinstance(dataset["train"].features["label"], ClassLabel):
        dataset = dataset.cast_column("label", ClassLabel(names=sorted(dataset["train"].unique("label"))))
    # --8<-- [start:train]
    tokenizer = hybridtc.build_tokenizer(dataset["train"]["text"], vectors=vectors)
    labels = dataset["train"].features["label"].names
    model = hybridtc.build_model(architecture, tokenizer, labels=labels, vectors=vectors)

    dataset = dataset.map(lambda batch: tokenizer(batch["text"]), batched=True)
    training_arguments = TrainingArguments(
        output_directory,
        learning_rate=2e-3,
        per_device_train_batch_size=32,
        max_steps=steps,  # 2,000 steps are enough for most datasets
        warmup_steps=0.05,
        save_strategy="no",
    )
    trainer = Trainer(model, training_arguments, train_dataset=dataset["train"], processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    # --8<-- [end:train]
    test_output = trainer.predict(dataset["test"])
    return float((test_output.predictions.argmax(1) == test_output.label_ids).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="dataset with the splits train and test, and the columns text and label")
    parser.add_argument("output_directory", metavar="output", help="directory to save the model in")
    parser.add_argument("--model", dest="architecture", default="sa-sgru")
    parser.add_argument("--vectors", default="glove.6B.100d")
    parser.add_argument("--steps", type=int, default=2000)
    accuracy = main(**vars(parser.parse_args()))
    print(f"test accuracy: {accuracy:.4f}")
