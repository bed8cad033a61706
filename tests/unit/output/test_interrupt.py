"""The handling of Ctrl-C and SIGTERM."""

import signal
import threading

from bootstrap.cli.interrupt import stopping_first


def test_a_signal_that_does_not_wake_the_main_thread_is_still_handled():
    stopped = threading.Event()
    # A signal that another thread receives is like one that arrives just as the main thread begins to wait.
    sender = threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM))
    with stopping_first(stopped.set, lambda: None):
        sender.start()
        assert stopped.wait(60)
