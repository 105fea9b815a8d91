"""The contract tests that every architecture must pass. In a plugin's test module:

```python
from hybridtc.testing import contract

test_contract = contract("my-model")
```
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from hybridtc.testing.checks import CHECKS
from hybridtc.testing.convention_checks import CONVENTION_CHECKS
from hybridtc.testing.distributed import check_distributed_training
from hybridtc.testing.model_tester import ModelTester

__all__ = ["contract"]


def contract(*models: str | tuple[str, dict[str, Any]]) -> Callable[..., None]:
    """Create a parametrized pytest function that runs every contract check on each architecture.

    Args:
        *models: Each is a `model_type`, or a tuple of a `model_type` and config settings.

    Returns:
        The test function. Assign it to a module-level name that starts with `test_`, so that pytest collects it.
    """
    testers = [ModelTester(model, {}) if isinstance(model, str) else ModelTester(*model) for model in models]
    cases = [
        pytest.param(partial(check, tester), id=_format_case_id(tester, check))
        for tester in testers
        for check in (*CHECKS, *CONVENTION_CHECKS)
    ]
    # Spawning the processes takes seconds, so a single case covers all the architectures.
    cases.append(pytest.param(partial(check_distributed_training, testers), id="two_ranks"))

    @pytest.mark.parametrize("check", cases)
    def test_contract(check: Callable[[], None]) -> None:
        check()

    return test_contract


def _format_case_id(tester: ModelTester, check: Callable[[ModelTester], None]) -> str:
    suffix = "+shortcut" if "shortcut_buckets" in tester.settings else ""
    return f"{tester.model_type}{suffix}-{check.__name__}"
