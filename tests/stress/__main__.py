"""Check many seeded problems: python -m tests.stress small|midsize FIRST_SEED COUNT"""

import collections
import faulthandler
import importlib
import sys
import traceback

HANG_SECONDS = 600

kind, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
check, endings = importlib.import_module(f"tests.stress.{kind}").check, collections.Counter()
for seed in range(first, first + count):
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    try:
        endings[check(seed)] += 1
    except Exception as error:
        endings["FAILED"] += 1
        place = next(frame for frame in traceback.extract_tb(error.__traceback__)[::-1] if "stress" in frame.filename)
        print(f"seed {seed}, {place.name}, line {place.lineno}: {' '.join(repr(error).split())[:500]}", flush=True)
print(dict(endings))
sys.exit("FAILED" in endings)
