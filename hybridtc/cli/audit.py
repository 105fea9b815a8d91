"""`hybridtc audit`."""

from hybridtc.cli import options
from hybridtc.cli.display import print_audit
from hybridtc.constants import AUTO


def audit(
    data: options.Data,
    output_path: options.OutputFile,
    vectors: options.Vectors = None,
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
) -> None:
    """Rank the rows by how likely their labels are wrong."""
    import numpy as np

    from hybridtc.data.corpus import Corpus
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import TRAINING_SPLITS
    from hybridtc.data.readers.dispatch import open_table
    from hybridtc.data.row_output import append_records
    from hybridtc.training.audit import audit_corpus
    from hybridtc.training.options import TrainingOptions

    read_options = ReadOptions(text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels)
    training_options = TrainingOptions("scnn", vectors or AUTO, seed=seed)
    with (
        options.open_output(output_path, data, keep_backup=True) as write_block,
        open_table(data, TRAINING_SPLITS, read_options) as table,
    ):
        corpus = Corpus.from_table(table, read_options)
        result = audit_corpus(corpus, training_options)
        # The unlabelled rows follow, so that the corrected file can replace the original.
        unlabelled_numbers = np.setdiff1d(
            np.arange(len(corpus) + corpus.unlabelled_count) + 1, [row["row"] for row in result.rows]
        )
        records = [*result.rows, *({"row": number} for number in unlabelled_numbers.tolist())]
        write_block(append_records(table, records, list(result.rows[0])))
    print_audit(result, output_path)
