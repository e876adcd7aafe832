"""How many threads a kernel runs on, and the state of TVM's pools that gives it those."""

from ._count import default_thread_count
from ._openmp import called_from_torch
from ._pool import configure_threads
from ._sharing import sharing_cores
