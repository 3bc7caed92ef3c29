"""Python runs this as it starts. It waits for PyTorch or Triton, and otherwise costs nothing.

Every Python under the command runs it, of whatever age, so it imports only what is loaded anyway.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_CLIENT = "_ptxscope"
_ADAPTERS = {"torch": ".pytorch", "triton": ".driver"}


def _adapt(library: str) -> None:
    import importlib.util

    if _CLIENT not in sys.modules:  # by its path, as this Python need not have ptxscope
        path = os.path.join(os.path.dirname(_HERE), "client", "__init__.py")
        spec: Any = importlib.util.spec_from_file_location(_CLIENT, path)
        sys.modules[_CLIENT] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_CLIENT])
    importlib.import_module(_ADAPTERS[library], _CLIENT).install()


class _AdaptingLoader:
    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _adapt(module.__name__)


class _Finder:
    def __init__(self) -> None:
        self.sought: set[str] = set()  # another finder may ask all the others too

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _ADAPTERS or name in self.sought or name in sys.modules:
            return None
        import importlib.util

        self.sought.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.sought.remove(name)
        if spec and spec.origin:  # a bare folder of that name is not the library
            spec.loader = _AdaptingLoader(spec.loader)
        return spec


def _run_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    folders = [os.path.abspath(each) for each in sys.path]
    later = folders[folders.index(_HERE) :] if _HERE in folders else []
    spec: Any = PathFinder.find_spec("sitecustomize", [each for each in later if each != _HERE])
    if spec:
        import importlib.util

        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if os.environ.get("PTXSCOPE_SOCKET") and not __package__:
    sys.meta_path.insert(0, _Finder())
    for _library in _ADAPTERS:
        if _library in sys.modules:  # a .pth file has imported it
            _adapt(_library)
    _run_hidden_sitecustomize()
