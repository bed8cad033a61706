"""Where the `bootstrap` command and `python -m bootstrap` start."""

import signal
import sys


def start() -> None:
    try:
        # Imported here so that Ctrl-C shows no traceback during the imports either.
        from bootstrap.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        # Python may now wait for threads, and would answer another Ctrl-C with a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL)


if __name__ == "__main__":
    start()
