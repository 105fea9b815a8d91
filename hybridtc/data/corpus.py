"""The texts and labels of a dataset."""

import heapq
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any, Self

import datasets
import numpy as np
import pyarrow as pa

from hybridtc.data.cell_parsing import drop_unlabelled_rows, extract_texts
from hybridtc.data.column_detection import detect_label_columns, detect_text_columns, log_detected_columns
from hybridtc.data.fingerprints import compute_fingerprints
from hybridtc.data.label_reader import LabelReader
from hybridtc.data.labels import LabelSet, is_missing
from hybridtc.data.read_options import ReadOptions, SavedRules
from hybridtc.data.readers.directories import TRAINING_SPLITS
from hybridtc.data.readers.dispatch import open_table
from hybridtc.data.readers.in_memory import read_sample_weights, read_texts, read_training_labels
from hybridtc.data.table import MAX_BLOCK_ROWS, Table
from hybridtc.errors import HybridtcError, format_values
from hybridtc.text.normalization import remove_surrogates

_MAX_UNLABELLED_TEXTS = 20_000
_MAX_UNLABELLED_CHARACTERS = 4000  # of one text
_MAX_UNLABELLED_BLOCKS = 2000  # that are read from a separate file: up to about 2 GB
_SCHEMA = pa.schema({"text": pa.large_string()})


@dataclass
class Corpus:
    """Texts with their labels. Iterating over a corpus yields its texts.

    Attributes:
        texts: A list, or a memory-mapped `datasets` column, which should be read in slices.
        labels: For each row, a label, a possibly empty list of labels or, if `regression`, a number.
        text_columns: The source columns of `texts`.
        label_columns: The source columns of `labels`.
        label_order: The order of the labels, if the source defines one.
        name: The name of the source, for messages and the model card.
        hub_id: The repository id, if the source is a Hub dataset.
        unlabelled_texts: The texts that have no label, or a sample of them.
        unlabelled_count: Their number before sampling.
        soft_targets: Probabilities of shape [rows, len(label_order)], which replace `labels` in training.
        weights: `[rows]` positive sample weights, whose mean is 1.
        row_numbers: `[rows]`, the position of each row in the source, from 1, counting unlabelled rows too.
        read_rules: The settings that the source was read with. See `SavedRules`.
    """

    texts: Sequence[str]
    labels: list[Any]
    text_columns: list[str] | None = None
    label_columns: list[str] | None = None
    label_order: list[Any] | None = None
    name: str | None = None
    hub_id: str | None = None
    unlabelled_texts: Sequence[str] = ()
    unlabelled_count: int = 0
    soft_targets: np.ndarray | None = None
    weights: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    read_rules: dict[str, Any] | None = None
    regression: bool = False
    _temporary_directory: Any = field(default=None, repr=False)  # this reference keeps the file of `texts` on disk

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), MAX_BLOCK_ROWS):
            yield from self.texts[start : start + MAX_BLOCK_ROWS]

    def build_label_set(self) -> LabelSet:
        return LabelSet.from_numbers(self.labels) if self.regression else LabelSet.from_labels(self.labels)

    def compute_fingerprints(self) -> np.ndarray:
        return compute_fingerprints(self)

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return an in-memory corpus of the rows where `mask` is true."""
        texts, labels = list(compress(self, mask)), list(compress(self.labels, mask))
        arrays = {name: getattr(self, name) for name in ("soft_targets", "weights", "row_numbers")}
        return replace(
            self,
            texts=texts,
            labels=labels,
            **{name: array[mask] for name, array in arrays.items() if array is not None},
        )

    @classmethod
    def from_arrays(
        cls, X: Any, y: Any, sample_weight: Any = None, text_columns: list[str] | None = None, regression: bool = False
    ) -> Self:
        """Create a corpus from an estimator's arguments. A missing label marks an unlabelled text.

        Rows with a `sample_weight` of 0 are dropped. `text_columns` are a fitted model's, to select from a table.
        """
        texts, text_columns = read_texts(X, text_columns)
        labels, matrix_labels = read_training_labels(y, regression)
        row_numbers, kept_labels = drop_unlabelled_rows(list(range(1, len(texts) + 1)), labels)
        corpus = cls(
            [texts[number - 1] for number in row_numbers],
            kept_labels,
            text_columns,
            label_columns=None if matrix_labels is None else list(map(str, matrix_labels)),
            label_order=matrix_labels,
            row_numbers=np.array(row_numbers, np.int64),
            regression=regression,
        ).add_unlabelled_texts([list(compress(texts, map(is_missing, labels)))])
        if sample_weight is None:
            return corpus
        weights = read_sample_weights(sample_weight, len(texts))[np.array(row_numbers, np.int64) - 1]
        if not weights.any():
            raise HybridtcError("sample_weight is zero for every labelled row: give some a positive weight.")
        return replace(corpus, weights=(weights / weights[weights > 0].mean()).astype(np.float32)).select_rows(
            weights > 0
        )

    def add_unlabelled_texts(self, blocks: Iterable[list[str]]) -> Self:
        """Return a corpus that also has the texts of `blocks`, or a sample of the distinct ones.

        The sample has the texts with the smallest hashes, so it takes bounded memory and ignores their order.
        """
        texts, count = list(self.unlabelled_texts), self.unlabelled_count
        for block in blocks:
            texts, count = [*texts, *block], count + len(block)
            if len(texts) > 2 * _MAX_UNLABELLED_TEXTS:
                texts = _sample_texts(texts)
        return replace(self, unlabelled_texts=_sample_texts(texts), unlabelled_count=count)

    def read_unlabelled_texts(self, source: str, options: ReadOptions) -> Self:
        """Return a corpus that also has the texts of `source`, which may be any table that `predict` accepts."""
        saved_rules = SavedRules.from_attributes(self, self.build_label_set())
        options = ReadOptions(encoding=options.encoding, saved=saved_rules, needs_labels=False)
        with open_table(source, TRAINING_SPLITS, options) as table:
            try:
                text_columns = detect_text_columns(table, options)
            except HybridtcError as error:  # whose fix, --text-column, applies to the labelled file
                raise HybridtcError(
                    f"Cannot infer which of the columns {format_values(table.columns)} of {table.name} has the texts: "
                    f"name it as in the training data, {format_values(self.text_columns or ['text'])}."
                ) from error
            log_detected_columns(table, text_columns)
            blocks = islice(table.iter_blocks(), _MAX_UNLABELLED_BLOCKS)
            corpus = self.add_unlabelled_texts(extract_texts(block, text_columns) for block in blocks)
        if corpus.unlabelled_count == self.unlabelled_count:
            raise HybridtcError(f"{table.name} has no rows: pass a file of unlabelled texts.")
        return corpus

    @classmethod
    def read(cls, source: str, options: ReadOptions | None = None, splits: Sequence[str] = TRAINING_SPLITS) -> Self:
        """Read a corpus, and store its texts in a temporary Arrow file.

        Args:
            source: A file, a directory, `-` or a Hub dataset. See `open_table`.
            options: The read options. If `options.needs_labels` is False, unlabelled rows are kept with label None.
            splits: The split names to try, in order of preference.

        Raises:
            HybridtcError: If `source` is unreadable or ambiguous, or has no usable rows.
        """
        options = options or ReadOptions()
        with open_table(source, splits, options) as table:
            return cls.from_table(table, options)

    @classmethod
    def from_table(cls, table: Table, options: ReadOptions) -> Self:
        temporary_directory = tempfile.TemporaryDirectory(prefix="hybridtc-", ignore_cleanup_errors=True)
        texts_path = Path(temporary_directory.name, "texts.arrow")
        label_cells: list[Any] = []
        with pa.ipc.new_stream(str(texts_path), _SCHEMA) as writer:
            text_columns = detect_text_columns(table, options)
            label_reader = LabelReader(table, detect_label_columns(table, text_columns, options), options)
            for block in table.iter_blocks():
                label_cells += label_reader.read_cells(block)
                texts = list(map(remove_surrogates, extract_texts(block, text_columns)))
                writer.write_table(pa.table([texts], schema=_SCHEMA))
        labels = label_reader.resolve_labels(label_cells)
        log_detected_columns(table, text_columns, label_reader.get_notes())
        unlabelled_blocks: Iterable[list[str]] = ()
        is_labelled = np.array([label is not None or not options.needs_labels for label in labels], bool)
        if not is_labelled.all():
            unlabelled_blocks = (batch["text"].to_pylist() for batch in _read_batches(texts_path, ~is_labelled))
            texts_path = _write_batches(texts_path.with_stem("labelled"), _read_batches(texts_path, is_labelled))
            labels = list(compress(labels, is_labelled))
        if not labels:
            raise label_reader.make_no_labels_error()
        return cls(
            texts=datasets.Dataset.from_file(str(texts_path))["text"],
            labels=labels,
            text_columns=text_columns,
            label_columns=list(label_reader.columns),
            label_order=label_reader.label_order,
            name=table.name,
            hub_id=table.hub_id,
            row_numbers=np.flatnonzero(is_labelled) + 1,
            read_rules=label_reader.get_rules(),
            regression=options.regression,
            _temporary_directory=temporary_directory,
        ).add_unlabelled_texts(unlabelled_blocks)

    def read_evaluation_set(self, source: str, splits: Sequence[str], options: ReadOptions | None = None) -> Self:
        """Read a validation or test set with the columns, labels and read rules of this corpus.

        Only `encoding` and `saved.labels` of `options` apply.
        """
        options = options or ReadOptions()
        labels = self.build_label_set()
        if options.saved.labels is not None:
            labels = options.saved.labels.union(labels)
        saved_rules = SavedRules.from_attributes(self, labels)
        return self.read(source, ReadOptions(encoding=options.encoding, saved=saved_rules), splits)


def _sample_texts(texts: list[str]) -> list[str]:
    """Return the distinct, truncated texts that are not blank and have the smallest hashes, in that order."""
    distinct_texts = {remove_surrogates(text[:_MAX_UNLABELLED_CHARACTERS]) for text in texts if text.strip()}
    return heapq.nsmallest(_MAX_UNLABELLED_TEXTS, distinct_texts, key=lambda text: (zlib.crc32(text.encode()), text))


def _read_batches(path: Path, mask: np.ndarray) -> Iterator[pa.RecordBatch]:
    """Yield the rows of an Arrow file where `mask` is true."""
    start = 0
    with pa.OSFile(str(path)) as source:
        for batch in pa.ipc.open_stream(source):
            yield batch.filter(mask[start : start + len(batch)])
            start += len(batch)


def _write_batches(path: Path, batches: Iterable[pa.RecordBatch]) -> Path:
    with pa.ipc.new_stream(str(path), _SCHEMA) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return path
