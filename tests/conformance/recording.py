"""What one GPU gave for each case, as a file. README.md describes the format."""

import collections
import functools
import json
import re
import zipfile
from pathlib import Path

import numpy as np

from tests.conformance.cases import candidates

FOLDER = Path(__file__).with_name("recordings")


class Recording:
    def __init__(self, path):
        self.path = Path(path)
        self._member = functools.cache(np.load(path).__getitem__)
        self.provenance = json.loads(self._member("index").tobytes())
        self.target = self.provenance["target"]
        self._entries = self.provenance.pop("cases")
        self.families = list(dict.fromkeys(each["family"] for each in self._entries.values()))

    def cases(self, pattern=""):
        """Those that ran and gave the same bits twice. The pattern is sought in `FAMILY NAME`."""
        return [
            candidates()[name]
            for name, entry in self._entries.items()
            if len(entry.get("offsets", ())) == 1
            and re.search(pattern, f"{entry['family']} {name}")
        ]

    def outputs(self, case):
        """As bits: an array for each result, with a row for each thread."""
        entry, found = self._entries[case.name], []
        assert entry["digest"] == case.digest(), f"`{case.name}` has changed since it was recorded"
        content = self._member(entry["family"])[entry["offsets"][0] :]
        for operand in case.results:
            size = operand.row_bytes * case.threads
            found.append(case.rows(operand, content[:size].tobytes()))
            content = content[size:]
        return found


@functools.cache
def recordings():
    """The project's own, by name."""
    return {path.stem: Recording(path) for path in sorted(FOLDER.glob("*.npz"))}


def save(path, provenance, answers):
    """An answer is a case, with the distinct bytes that its runs gave or else why it failed."""
    members, index = collections.defaultdict(bytearray), {}
    for case, runs, error in answers:
        entry = index[case.name] = {"family": case.family}
        entry |= {"error": error} if error else {"digest": case.digest(), "offsets": []}
        for content in runs:
            entry["offsets"].append(len(members[case.family]))
            members[case.family] += content
    members["index"] = json.dumps({"format": 1, **provenance, "cases": index}).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, content in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.frombuffer(content, np.uint8))
