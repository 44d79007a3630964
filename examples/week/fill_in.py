"""Stands in for the person who labels: copies each ticket's team into the `truth` column of the file that is named."""

import sys
from pathlib import Path

import pandas

week = Path(__file__).parent
first = pandas.read_csv(week.parent / "tickets.csv").rename(columns={"label": "team"})
tickets = pandas.concat([first, *map(pandas.read_csv, week.glob("*.csv"))]).drop_duplicates("text")
picked = pandas.read_csv(sys.argv[1])
texts = picked["text" if "text" in picked else "question"]
picked["truth"] = texts.map(tickets.set_index("text")["team"])
picked.to_csv(sys.argv[1], index=False)
