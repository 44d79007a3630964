"""`demur review`"""

import sys
from contextlib import closing

from demur.cli import show
from demur.cli.label import NOT_OF_ROWS, Rows
from demur.cli.options import with_flags_of
from demur.options import ReviewOptions


@with_flags_of(ReviewOptions, without=NOT_OF_ROWS, first=("labels", "program", "out"))
def review(options: ReviewOptions, file: Rows) -> None:
    """Label raw rows, or a program's refusals and an audit sample, in a browser."""
    from demur.review.opening import open_desk
    from demur.review.server import serve

    def announce(address: str) -> None:
        show.line(f"Each label goes into {options.out} as it is given. Ctrl+C stops. Open:")
        print(address, file=sys.stdout, flush=True)  # never folded, so that it can be copied

    with closing(open_desk(file, options)) as desk:
        serve(desk, options.port, announce)
