"""Ends a worker process whose parent was killed, and so cannot stop it."""

import os
import signal
import threading
import time

_POLL_SECONDS = 0.2


def end_with(parent: int) -> None:
    """Sends this process SIGTERM once `parent` is gone. Ctrl-C is left to the parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
