"""Constrained environments: a generic CPU, a read-only installation and limited memory."""

import json
import shutil
import sys

import numpy as np
import pytest
from synthetic_data import make_topic_data, run_python


def test_probabilities_match_on_generic_cpu_without_kernel_cache(classifier, saved_model):
    script = """if True:
        import json, sys, torch, hybridtc
        from concurrent.futures import ThreadPoolExecutor
        from hybridtc.kernels.simd import LANES
        assert LANES == 16
        torch.set_num_threads(2)
        classifier = hybridtc.TextClassifier.from_pretrained(sys.argv[1])
        results = ThreadPoolExecutor(2).map(classifier.predict_proba, [sys.argv[2:]] * 2)
        print(json.dumps([probabilities.tolist() for probabilities in results]))
    """
    environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_THREADING_LAYER": "workqueue",  # as on macOS
        "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator",  # no cache directory, as in a read-only installation
    }
    texts, _ = make_topic_data(40, seed=3, noise=0.5)
    actual = json.loads(run_python("-c", script, saved_model, *texts, **environment))
    np.testing.assert_allclose(actual, [classifier.predict_proba(texts)] * 2, atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_oversized_config_is_rejected_within_memory_and_cpu_limits(saved_model, tmp_path):
    script = """if True:
        import resource, sys
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
        import hybridtc
        for directory in sys.argv[1:]:
            try:
                hybridtc.TextClassifier.from_pretrained(directory)
            except hybridtc.HybridtcError as error:
                print(error)
    """
    config = json.loads((saved_model / "config.json").read_bytes())
    overrides = [{"hidden_size": 10**9}, {"vocab_size": 10**7, "embedding_dim": 8192}, {"shortcut_buckets": 2**40}]
    directories = []
    for index, override in enumerate(overrides):
        directory = shutil.copytree(saved_model, tmp_path / str(index))
        (directory / "config.json").write_text(json.dumps(config | override))
        directories.append(directory)

    size_error, parameter_count_error, bucket_count_error = run_python("-c", script, *directories).splitlines()
    assert "from 1 to 8,192" in size_error
    assert "the limit is 2,000,000,000" in parameter_count_error
    assert "shortcut_buckets" in bucket_count_error
