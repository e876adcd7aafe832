"""Fuzz a reader with atheris: every file must give a result or one line of `tvm_ext.Error`.

    python -m tests.paddle.export EXPORTED    # by Paddle 2 for pdmodel, and otherwise by Paddle 3
    python -m tests.fuzzing.fuzz json WORK --exported EXPORTED --seconds 600
    python -m tests.fuzzing.fuzz onnx WORK

The first file that shows each fault is kept in WORK. The tests run a seeded sample.
"""

import argparse
import random
import resource
import sys
import traceback
from collections import Counter
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tvm_ext"]):
    from .mutations import MAX_BYTES
    from .targets import TARGETS

ROOT = Path(__file__).parents[2]
_MEMORY_CAP = 4 * 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reader", choices=TARGETS)
    parser.add_argument("work", type=Path)
    parser.add_argument("--exported", type=Path)
    parser.add_argument("--seconds", type=int, default=600)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    corpus = args.work / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    target = TARGETS[args.reader](args.work, args.exported.iterdir() if args.exported else [])
    for index, sample in enumerate(target.samples):
        (corpus / f"sample-{index}").write_bytes(sample)
    counts, accepted = Counter(), set()

    def check(data):
        try:
            if target.accepts(data):
                accepted.add(hash(data))
                counts["accepted"] += 1
            else:
                counts["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if Path(frame.filename).is_relative_to(ROOT)][-1]
            fault = f"{type(error).__name__}-{place.name}-{place.lineno}"
            counts[fault] += 1
            if counts[fault] == 1:
                (args.work / f"fault-{fault}").write_bytes(data)
                print(traceback.format_exc()[-2000:], file=sys.stderr)
        if counts.total() % 1000 == 0:
            print(dict(counts), file=sys.stderr)

    def mutate(data, limit, seed):
        rng = random.Random(seed)
        # A second change to a refused file is seldom reached.
        if hash(data) not in accepted and rng.random() < 0.8:
            data = rng.choice(target.samples)
        return target.mutate(rng, data)[:limit]

    flags = [f"-max_total_time={args.seconds}", "-timeout=30", f"-max_len={MAX_BYTES}"]
    flags += ["-cross_over=0", "-len_control=0", f"-artifact_prefix={args.work}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
