"""One thread compiles at a time. Compiled code runs without this lock.

TVM keeps the Relax function that is being built in a list that all threads share, and we replace
its CUDA compiler for a while.
"""

import os
import threading

COMPILING = threading.RLock()
# Held while a user's function of tensors runs, as TE keeps its current tag for all threads too.
TRACING = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child of the middle of a compile would find this lock held for ever, and LLVM's too.
    for _lock in (TRACING, COMPILING):  # the last is taken first
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
