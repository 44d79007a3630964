"""Reading and splitting a ticket file with 40 labels. Target: 200,000 rows in seconds, growing linearly."""

from demur.data.dataset import load_dataset
from demur.data.split import Sizes, split

from harness import scratch, timed

if __name__ == "__main__":
    with scratch() as folder:
        path = folder / "tickets.csv"
        for rows in (50_000, 200_000):
            lines = (
                f'{n},"Order {n} has not arrived, and nobody answers my emails.",team {n % 40}\n' for n in range(rows)
            )
            path.write_text("id,text,label\n" + "".join(lines))
            seconds = timed(lambda: split(load_dataset(path), Sizes(60, 500, 600), 0))
            print(f"{rows:,} rows: {seconds:.1f} s, {1e6 * seconds / rows:.0f} µs a row")
