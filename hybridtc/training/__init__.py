"""The training pipeline that the command line, `TextClassifier` and `compare` share."""
