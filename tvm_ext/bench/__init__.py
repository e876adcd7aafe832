"""Timing beside peers, for `tvm-ext bench`. The command is public; this package is not."""

from ._bundle import write_bundle
from ._models import complete_inputs, measure_model
from ._operators import measure
from ._paddle import start_paddle
from ._profile import peak_rate
from ._program_race import PROGRAMS, measure_program
from ._workloads import WORKLOADS
