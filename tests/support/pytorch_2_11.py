"""The tests that cannot pass with PyTorch 2.11, among the files that docs/install.md lists as checked."""

import pytest
import torch
from torch.utils._dtype_abbrs import dtype_abbrs

#: For each reason, the starts of the tests' ids.
SKIPPED = {}


def adapt(items):
    # Tests use this dtype because the IR lacks it. Without a short name, Dynamo cannot print their graphs.
    dtype_abbrs.setdefault(torch.bits8, "b8")
    for item in items:
        for reason, starts in SKIPPED.items():
            if item.nodeid.removeprefix("tests/").startswith(starts):
                item.add_marker(pytest.mark.skip(reason=f"with PyTorch 2.11, {reason}"))
