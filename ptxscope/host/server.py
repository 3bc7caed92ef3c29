"""The socket that a command's processes connect to, and a thread for each that does."""

import contextlib
import socket
import socketserver
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.host import libcuda  # noqa: F401 (importing it adds the driver's calls)
from ptxscope.host.cudart import service as cudart
from ptxscope.host.session import Session
from ptxscope.host.torch import service as torch


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 256

    def __init__(self, path: str, session: Session) -> None:
        super().__init__(path, socketserver.BaseRequestHandler)
        self._session = session
        self.connections = weakref.WeakSet[socket.socket]()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        try:
            cudart.serve(request, self._session)
        except (ConnectionError, EOFError, KeyboardInterrupt):
            pass
        except PtxscopeError as error:
            self._session.refuse(str(error))
        except Exception:
            trace = traceback.format_exc().rstrip()
            self._session.refuse(f"this is a bug in ptxscope; please report it\n{trace}")


@contextlib.contextmanager
def serving(session: Session) -> Iterator[dict[str, str]]:
    """Serves within the `with`, and yields what to add to the command's environment."""
    path = str(session.folder / "socket")
    environment = cudart.environment(session) | torch.environment(session)
    environment["PTXSCOPE_SOCKET"] = path
    if not session.checks_tuning:
        environment["PTXSCOPE_AUTOTUNE"] = "first"
    try:
        server = _Server(path, session)
    except OSError as error:
        raise PtxscopeError(
            f"{path}: cannot listen there ({error}); set TMPDIR to a short local path"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield environment
        finally:
            session.stop()
            # This wakes each thread, even one whose process is not ours to stop.
            for each in (server.socket, *server.connections.copy()):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            server.shutdown()
