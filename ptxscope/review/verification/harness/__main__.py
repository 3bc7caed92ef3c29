"""Loads this folder as a package by its path, and starts it."""

import gc
import importlib
import sys
import types

gc.disable()  # collecting takes a fifth of PyTorch's import, and finds nothing
package = sys.modules["ptxscope_harness"] = types.ModuleType("ptxscope_harness")
package.__path__ = [sys.path[0]]
importlib.import_module(".serving", package.__name__).main(*sys.argv[1:])
