"""Unicode normalization, vocabulary selection and batch tokenization."""
