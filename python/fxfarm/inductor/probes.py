"""On a new machine, Inductor tries each of the CPU's instruction sets by compiling ATen's vector headers for it.

Each try takes seconds, while the whole cluster waits.
"""

import contextlib
from typing import Any

from torch._inductor.cpu_vec_isa import VecISA

from fxfarm.patching import replaced


def only_until_one_passes() -> contextlib.AbstractContextManager[None]:
    """Inductor goes from the most instructions to the fewest, and each set holds those that follow it."""
    usual, has_passed = VecISA.check_build, False

    def check_build(instructions: Any, source: str) -> bool:
        nonlocal has_passed
        if source != VecISA._avx_code:  # The tries of single extensions are quick.
            return usual(instructions, source)
        has_passed = has_passed or usual(instructions, source)
        return has_passed

    return replaced(VecISA, "check_build", check_build)
