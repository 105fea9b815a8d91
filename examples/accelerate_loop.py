"""Train a model in a custom Accelerate loop, on one or more devices.

accelerate launch examples/accelerate_loop.py examples/tickets/train.csv out/loop --vectors none
"""

import argparse

import torch
from accelerate import Accelerator
from datasets import load_dataset
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding

import hybridtc


def main(csv_file: str, output_directory: str, vectors: str, epochs: int) -> None:
    accelerator = Accelerator()
    with accelerator.main_process_first():
        dataset = load_dataset("csv", data_files=csv_file, split="train").class_encode_column("label")
        tokenizer = hybridtc.build_tokenizer(dataset["text"], vectors=vectors)
    model = hybridtc.build_model("sa-sgru", tokenizer, dataset.features["label"].names, vectors=vectors)

    dataset = dataset.map(lambda batch: tokenizer(batch["text"]), batched=True)
    dataset = dataset.select_columns(["input_ids", "label"])
    dataloader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    model, optimizer, dataloader = accelerator.prepare(model.train(), optimizer, dataloader)

    for epoch in range(epochs):
        for batch in dataloader:
            loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(f"epoch {epoch + 1}: loss {loss.item():.4f}")

    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        accelerator.unwrap_model(model).save_pretrained(output_directory)
        tokenizer.save_pretrained(output_directory)
    accelerator.end_training()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv_file", help="CSV file with the columns text and label")
    parser.add_argument("output_directory", metavar="output", help="directory to save the model in")
    parser.add_argument("--vectors", default="glove.6B.100d")
    parser.add_argument("--epochs", type=int, default=10)
    main(**vars(parser.parse_args()))
