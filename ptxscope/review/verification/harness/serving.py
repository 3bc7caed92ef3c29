"""Answers ptxscope's requests, in a process for each side."""

import contextlib
import gc
import json
import os
import re
import socket
import sys
import traceback
from typing import Any

import torch

from .sides import Candidate, Missing, Reference, Side
from .tensors import Named, memory

# A build that lacks a tool, a header, or a part of PyTorch's own CUDA libraries.
_LACKS = re.compile(
    r"Ninja is required|fatal error: \S+: No such file"
    r"|error: (identifier )?.(cublas|CUBLAS_)\w+. (is undefined|was not declared)"
    r"|undefined symbol: _ZNK?(2at|3c10)(4cuda|6native)"
)


def described(error: BaseException, path: str) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [each.lineno for each in frames if each.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        lines.append(error.lineno)
    kinds = {Missing: "missing", ModuleNotFoundError: "environment", MemoryError: "environment"}
    return {
        "kind": "environment" if _LACKS.search(str(error)) else kinds.get(type(error), "raised"),
        "name": type(error).__name__,
        "text": str(error),
        "line": lines[-1] if lines else None,
    }


def serve(side: Side, address: str, path: str) -> None:
    gone = contextlib.suppress(ConnectionError, FileNotFoundError)  # ptxscope needs no more
    with gone, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        stream = connection.makefile("rb")
        while line := stream.readline():
            request = json.loads(line)
            parts = [bytearray(size) for size in request.pop("parts")]
            for each in parts:
                stream.readinto(each)
            side.reply = {}
            tensors: Named = {}
            try:
                with torch.no_grad():
                    tensors = getattr(side, request.pop("request"))(*parts, **request) or {}
            except (Exception, SystemExit) as error:
                side.reply["error"] = described(error, path)
            side.reply["parts"] = [
                (name, str(each.dtype).removeprefix("torch."), each.shape, each.nbytes)
                for name, each in tensors.items()
            ]
            sys.stdout.flush()
            connection.sendall(json.dumps(side.reply).encode() + b"\n")
            for each in tensors.values():
                connection.sendall(memory(each))


def main(folder: str, reference: str, candidate: str) -> None:
    sys.dont_write_bytecode = True
    gc.freeze()
    gc.enable()
    if os.fork():  # which spares importing PyTorch twice
        serve(Candidate(candidate), os.path.join(folder, "candidate"), candidate)
        os.wait()
    else:
        serve(Reference(reference), os.path.join(folder, "reference"), reference)
    os._exit(0)
