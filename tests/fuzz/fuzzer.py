"""Feeds damaged files to one reader: `python -m tests.fuzz.fuzzer READER ROUNDS [SEED]`.

Any exception but PtxscopeError, any warning, a hang or too much memory is a finding. Each kind is
printed once, with the seed that makes it, and the exit status is 1.
"""

import contextlib
import io
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

from ptxscope.errors import PtxscopeError
from tests.fuzz.readers import READERS

SECONDS, BYTES = 90, 6 << 30
TOKEN = re.compile(rb'"[^"\n]*"|[\w.%$]+|[^\w\s]')
ODD = [
    *b"0 -1 1 0.5 1e308 -1e308 1e-320 nan inf 4294967296 18446744073709551616 999999 0x7fffffff".split(),
    *b'true null [] {} [[]] [0] [""] [null] {"a":1} {a=1} "" "0" "-1" "x" "1/0" "9**9**9" "nan"'.split(),
    *b'"inf" "*" "**" "[" "." ".." "/" "a/**b" "{}" "\\u0000" "\\n" "\\ud800" "$x$" "\'" "sm_1" "x.npy"'.split(),
    *rb"; , { } ( ) [ ] < > @ ! - . : = # // /* \ &a *a !!x".split(),
    '"é\u202e"'.encode(),
    b'"' + b"x" * 5000 + b'"',
    b"9" * 5000,
    b"[" * 3000,
    b"\xff\xfe",
    b"",
]


def damaged_text(data, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        tokens, lines = list(TOKEN.finditer(data)), data.split(b"\n")
        values = [each for each in tokens if re.search(rb"[:=] ?$", data[: each.start()][-2:])]
        move = chance.random()
        if move < 0.85 and tokens:
            token = chance.choice(values if values and move < 0.55 else tokens)
            other = chance.choice(ODD) if chance.random() < 0.7 else chance.choice(tokens)[0]
            data = data[: token.start()] + other + data[token.end() :]
        elif move < 0.97:
            at = chance.randrange(len(lines))
            lines[at : at + 1] = chance.choice([[], [lines[at]] * 2, [chance.choice(lines)]])
            data = b"\n".join(lines)
        else:
            data = data[: chance.randrange(len(data) + 1)]
    return data


def damaged_binary(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 2, 8])):
        at = chance.choice([at for at in chance.sample(range(len(data)), 50) if data[at]] or [0])
        patch = chance.choice([b"\0", b"\xff", b"\xff" * 4, chance.randbytes(1), b"\1"])
        data[at : at + len(patch)] = patch
    return bytes(data)


class Hang(BaseException):
    pass


def hang(*_):
    raise Hang(f"no answer in {SECONDS} s")


def quietly(use):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        use()


def main(name, rounds, first=0):
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    signal.signal(signal.SIGALRM, hang)
    found, refused = set(), 0
    with tempfile.TemporaryDirectory() as folder:
        path, use = READERS[name](Path(folder))
        original = path.read_bytes()
        quietly(use)  # the sample itself must be good
        warnings.simplefilter("error", RuntimeWarning)
        damage = damaged_binary if b"\0" in original else damaged_text
        for seed in range(first, first + rounds):
            path.write_bytes(damage(original, random.Random(seed)))
            signal.alarm(SECONDS)
            try:
                quietly(use)
            except PtxscopeError:
                refused += 1
            except (Exception, Hang) as error:
                own = [f for f in traceback.extract_tb(error.__traceback__) if "ptxscope/" in f[0]]
                if (place := tuple(own[-1][:2])) not in found:
                    found.add(place)
                    print(f"seed {seed}: {place[0]}:{place[1]}: {error!r:.200}", flush=True)
            finally:
                signal.alarm(0)
    print(f"{name}: {rounds} rounds, {refused} refused, {len(found)} findings")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
