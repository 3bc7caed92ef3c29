"""The socket that a command's processes connect to, and a thread for each that does."""

import contextlib
import importlib
import importlib.util
import socket
import threading
import traceback
from collections.abc import Iterator
from types import ModuleType

from ptxscope.errors import PtxscopeError
from ptxscope.host.session import Session

_SERVICES = ("cuda", "triton")


def _services() -> dict[str, ModuleType]:
    packages = (name for name in _SERVICES if importlib.util.find_spec(f"ptxscope.host.{name}"))
    return {name: importlib.import_module(f"ptxscope.host.{name}.service") for name in packages}


def _serve(connection: socket.socket, session: Session) -> None:
    with connection:
        try:
            line = b""
            while (byte := connection.recv(1)) not in (b"", b"\n"):  # the rest is the service's
                line += byte
            if service := _services().get(line.decode(errors="replace")):
                service.serve(connection, session)
        except (ConnectionError, EOFError):
            pass
        except PtxscopeError as error:
            session.refuse(str(error))
        except Exception:
            session.refuse(f"this is a bug in ptxscope:\n{traceback.format_exc()}")


@contextlib.contextmanager
def serving(session: Session) -> Iterator[dict[str, str]]:
    """Gives what to add to the command's environment."""
    path = str(session.folder / "socket")
    environment = {"PTXSCOPE_SOCKET": path}
    for service in _services().values():
        environment |= service.environment(session)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                arguments = listener.accept()[0], session
                threading.Thread(target=_serve, args=arguments, daemon=True).start()

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield environment
