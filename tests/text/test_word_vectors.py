"""Tests of loading pretrained word vectors from files, the Hub and encoders."""

import bz2
import errno
import gzip
import io
import json
import pickle
import random
import struct
import zipfile

import numpy as np
import pytest
import torch
from mock_hub import Repository
from synthetic_data import TOPICS, make_classifier, make_topic_data, write_vectors
from transformers import BertConfig, BertModel, BertTokenizer

from hybridtc import HybridtcError, build_model, build_tokenizer
from hybridtc.embeddings.loading import load_vectors
from hybridtc.utils.atomic_write import write_cache_entry_atomically

ROWS_WITH_WHITESPACE = "the 1 2\n. . . 3 4\nno\u00a0break 5 6\nnext\u0085line 7 8\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", ROWS_WITH_WHITESPACE.encode()),
        ("word2vec.vec", ("4 2\n" + ROWS_WITH_WHITESPACE.replace("\n", " \r\n")).encode()),
        ("glove.txt.gz", gzip.compress(ROWS_WITH_WHITESPACE.encode(), mtime=0)),
        ("glove.txt.bz2", bz2.compress(ROWS_WITH_WHITESPACE.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_formats_are_read_with_whitespace_in_words(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    vectors = load_vectors(tmp_path / name)
    assert vectors.words == ["the", ". . .", "no\u00a0break", "next\u0085line"]
    assert vectors.embed_tokens(vectors.words)[1].tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]


def format_word2vec_binary(words, matrix, row_end=b"\n"):
    rows = (
        f"{word} ".encode() + row.astype("<f4").tobytes() + row_end for word, row in zip(words, matrix, strict=True)
    )
    return f"{len(words)} {matrix.shape[1]}\n".encode() + b"".join(rows)


@pytest.mark.parametrize(("name", "row_end"), [("v.bin", b"\n"), ("v.w2v", b""), ("v.bin.gz", b"\n")])
def test_word2vec_binary_is_read(name, row_end, tmp_path, monkeypatch):
    monkeypatch.setattr("hybridtc.embeddings.vector_formats._CHUNK_SIZE", 100)
    words = ["été", *(f"word{index}" for index in range(50))]
    matrix = np.random.default_rng(0).normal(size=(len(words), 3)).astype(np.float32)
    matrix[0] = struct.unpack("<3f", b"\n \n?1 2?\n\n\n ")  # values whose bytes are separators
    content = format_word2vec_binary(words, matrix, row_end)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    vectors = load_vectors(tmp_path / name)
    assert vectors.words == words and np.array_equal(vectors.embed_tokens(words)[1], matrix)


@pytest.mark.parametrize("removed_byte_count", [3, 11])
def test_truncated_word2vec_binary_is_rejected(removed_byte_count, tmp_path):
    (tmp_path / "v.bin").write_bytes(format_word2vec_binary("abc", np.ones((3, 2)))[:-removed_byte_count])
    with pytest.raises(HybridtcError, match="complete word2vec binary file"):
        load_vectors(tmp_path / "v.bin")


@pytest.mark.parametrize(
    ("write_content", "expected"),
    [
        (lambda file: file.write(struct.pack("<3i", 793712314, 12, 100)), r"fastText model: pass the \.vec"),
        (lambda file: pickle.dump({"a": [1.0]}, file), "gensim model.*save_word2vec_format"),
        (lambda file: np.save(file, np.ones((2, 2))), r"NumPy \.npy.*text file"),
        (lambda file: np.savez(file, np.ones((2, 2))), r"NumPy \.npz.*text file"),
    ],
)
def test_error_names_an_unsupported_binary_format(write_content, expected, tmp_path):
    with (tmp_path / "vectors.bin").open("wb") as file:
        write_content(file)
    with pytest.raises(HybridtcError, match=f"^vectors='vectors.bin' is .*{expected}"):
        load_vectors(tmp_path / "vectors.bin")


def test_vector_file_words_match_normalized_tokens(tmp_path):
    (tmp_path / "v.txt").write_text("E\u0301te\u0301 1 2\n\ufb01n 3 4\nfin 5 6\n", encoding="utf-8")
    assert load_vectors(tmp_path / "v.txt").embed_tokens(["été", "fin"])[1].tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize("content", [b"", b"a 1 2\nb 1", b"a 1 2\nb 1 x", b"a 1 nan", b"3 2\na 1 2", b"\0\xff" * 99])
def test_malformed_vector_file_is_rejected(content, tmp_path):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(HybridtcError, match="cannot be read as vectors"):
        load_vectors(tmp_path / "vectors.txt")


def test_read_error_is_not_reported_as_a_cache_error(tmp_path):
    (tmp_path / "v.txt.gz").write_bytes(b"not gzip")  # `gzip` raises a subclass of `OSError`
    with pytest.raises(HybridtcError, match="cannot be read as vectors"):
        load_vectors(tmp_path / "v.txt.gz")


def test_cache_write_error_names_the_cache_and_leaves_no_entry(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache_directory = tmp_path / "cache"
    monkeypatch.setattr("hybridtc.embeddings.vector_files.cached_assets_path", lambda *_: cache_directory)
    monkeypatch.setattr("hybridtc.utils.atomic_write._sync_file", raise_disk_full)
    with pytest.raises(HybridtcError, match=r"cache for vectors='v\.txt'.*No space left.*HF_ASSETS_CACHE"):
        load_vectors(write_vectors(tmp_path / "v.txt"))
    assert not any(cache_directory.iterdir())


def test_concurrent_cache_writes_keep_the_first_entry_to_finish(tmp_path):
    directory = tmp_path / "entry"
    with write_cache_entry_atomically(directory) as outer_staging:
        (outer_staging / "file").write_text("second")
        with write_cache_entry_atomically(directory) as inner_staging:
            (inner_staging / "file").write_text("first")
    assert (directory / "file").read_text() == "first"
    assert list(tmp_path.iterdir()) == [directory]


def test_pretrained_vectors_generalize_to_words_absent_from_training(tmp_path, caplog):
    caplog.set_level("INFO", "hybridtc")
    classifier = make_classifier(vectors=write_vectors(tmp_path / "v.txt"), epochs=10).fit(*make_topic_data(150))
    assert list(classifier.predict([f"the unseen{name} was a unseen{name}" for name in TOPICS])) == list(TOPICS)
    assert "covers 100.0%" in caplog.text


def test_low_coverage_warning_suggests_a_multilingual_encoder(tmp_path, caplog):
    build_tokenizer(["今天天气很好"], write_vectors(tmp_path / "v.txt"))
    assert "covers only 0.0%" in caplog.text and "multilingual" in caplog.text


def test_glove_download_fetches_one_archive_member_and_is_cached(hub, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("glove.6B.50d.txt", write_vectors(tmp_path / "v.txt", 50).read_bytes())
        archive.writestr("glove.6B.300d.txt", random.Random(0).randbytes(20_000_000))
    hub.repositories["stanfordnlp/glove"] = Repository({"glove.6B.zip": buffer.getvalue()})

    hub.reject_after_bytes = hub.bytes_served + 1  # interrupts the download
    with pytest.raises(HybridtcError, match=r"could not be fetched.*text file.*or none"):
        load_vectors("glove.6B.50d")
    hub.reject_after_bytes = None
    initial_byte_count = hub.bytes_served
    assert load_vectors("glove.6B.50d").dim == 50
    assert hub.bytes_served - initial_byte_count < 10_000_000

    hub.reject_after_bytes = 0
    tokenizer = build_tokenizer(["bread"], "glove.6B.50d")
    model = build_model("scnn", tokenizer, vectors="glove.6B.50d")
    embedding = model.embedding.weight[tokenizer.vocab["bread"]]
    pretrained = torch.from_numpy(load_vectors("glove.6B.50d").embed_tokens(["bread"])[1][0])
    assert torch.cosine_similarity(embedding, pretrained, 0).item() == pytest.approx(1)


def test_encoder_provides_vectors_and_its_path_is_not_saved(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TOPICS["food"], *TOPICS["sport"], "extra"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path)
    vectors = load_vectors(tmp_path)
    has_vector, matrix = vectors.embed_tokens(["bread", "zzz", "goal", "soup"])
    assert has_vector.tolist() == [True, False, True, True]
    assert matrix.shape == (3, 8)

    classifier = make_classifier(vectors=tmp_path, settings={"embedding_dim": 8}).fit(*make_topic_data(60))
    assert "extra" in classifier.tokenizer_.vocab
    assert str(tmp_path) not in json.dumps(classifier.model_.config.recipe)


def test_error_for_an_unknown_source_lists_the_glove_names():
    with pytest.raises(HybridtcError, match=r"glove\.6B\.100d"):
        load_vectors("glove")
