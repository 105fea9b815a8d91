from hybridtc.testing import contract

test_contract = contract("gated-cnn")
