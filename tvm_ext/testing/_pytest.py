"""`parametrize`. The plugin that reads its mark is `_tvm_ext_pytest`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import InvalidValueError
from ._cases import cases, require_spec
from ._gradient import gradient_cases
from ._gradient_kernels import has_gradient
from ._run import TARGETS, why_missing
from ._spec import OpSpec


def parametrize(*specs: OpSpec, targets: Sequence[str] = TARGETS) -> Any:
    """A decorator that gives a pytest test the argument `case`: each target, dtype and sample.

    The test calls `case.check()`. A spec with a gradient gets `check_grad`'s cases too. A target
    that this machine lacks is one skipped test, with the reason.
    pytest's `--tvm-targets` takes the place of `targets`, and `--tvm-seed` sets the seed.
    """
    import pytest

    if not specs:
        raise InvalidValueError("parametrize needs a spec")
    for spec in specs:
        require_spec(spec)
    return pytest.mark.tvm_ext_cases(parameters=functools.partial(_parameters, specs, targets))


def _parameters(
    specs: Sequence[OpSpec], targets: Sequence[str], chosen: Sequence[str] | None, seed: int
) -> Iterator[Any]:
    import pytest

    for target in chosen or ([targets] if isinstance(targets, str) else targets):
        if target not in TARGETS:
            raise pytest.UsageError(f"a target must be one of {list(TARGETS)}, not {target!r}")
        if reason := why_missing(target):
            yield pytest.param(
                None, id=target, marks=pytest.mark.skip(reason=f"{target}: {reason}")
            )
            continue
        for spec in specs:
            more = gradient_cases(spec, target, seed) if has_gradient(spec, target) else ()
            for case in itertools.chain(cases(spec, target, seed), more):
                yield pytest.param(case, id=f"{spec.name.strip('<>')}-{target}-{case.id}")
