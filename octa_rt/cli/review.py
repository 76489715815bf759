"""Inspect and correct a result's graph in the browser.

Each edit is saved at once. The corrected result goes in DIR/reviewed, and the automatic one stays as it is.
"""

import argparse
import signal
import threading
from contextlib import suppress
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.progress import print_stand_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a result folder")
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    options.add_threads_option(parser)


def run(args: argparse.Namespace) -> int:
    import webbrowser

    from octa_rt.core.words import counted
    from octa_rt.results.contents import kept_notice
    from octa_rt.results.journal import REVIEWED, earlier_notice
    from octa_rt.review.editor import Review
    from octa_rt.review.server import ReviewServer

    with Review(args.folder, threads=args.threads) as review, ReviewServer(review, args.port) as server:
        # Closing the terminal sends SIGHUP, or SIGBREAK on Windows.
        for name in {"SIGTERM", "SIGHUP", "SIGBREAK"} & set(dir(signal)):
            signal.signal(getattr(signal, name), signal.default_int_handler)
        review.save_if_behind()
        with suppress(KeyboardInterrupt):
            print(f"Review at {server.address}\nPress Ctrl+C here to finish.", flush=True)
            if notice := earlier_notice(review.folder):
                print(notice, flush=True)
            if not args.no_browser:  # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
            server.serve_forever()
    if review.journal.entries:
        print(f"The result with {counted(review.n_edits, 'edit')} is in {review.folder / REVIEWED}")
    if notice := kept_notice(review.folder / REVIEWED):
        print(notice)
    print_stand_in(review.cohort)
    return 0
