"""Save an untrained model with GloVe's most frequent words. It has no head, so it loads with any `num_labels`.

python examples/untrained_checkpoint.py out/sa-sgru-glove
"""

import argparse

import hybridtc


def main(output_directory: str, architecture: str, vectors: str) -> None:
    tokenizer = hybridtc.build_tokenizer([], vectors=vectors)
    model = hybridtc.build_model(architecture, tokenizer, vectors=vectors)
    backbone_state = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("head.")}
    model.save_pretrained(output_directory, state_dict=backbone_state)
    tokenizer.save_pretrained(output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", metavar="output", help="directory to save the checkpoint in")
    parser.add_argument("--model", dest="architecture", default="sa-sgru")
    parser.add_argument("--vectors", default="glove.6B.100d")
    main(**vars(parser.parse_args()))
