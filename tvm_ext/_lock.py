"""One thread compiles at a time. Compiled code runs without this lock.

TVM keeps the Relax function that is being built in a list that all threads share, and we replace
its CUDA compiler for a while.
"""

import os
import threading

COMPILING = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child of the middle of a compile would find this lock held for ever, and LLVM's too.
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )
