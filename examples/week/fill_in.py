"""Stands in for the person who labels: copies each ticket's team into the `truth` column of the file that is named."""

import sys
from pathlib import Path

import pandas

tickets = pandas.concat(map(pandas.read_csv, Path(__file__).parent.glob("*.csv")))
picked = pandas.read_csv(sys.argv[1])
picked["truth"] = picked["question"].map(tickets.set_index("text")["team"])
picked.to_csv(sys.argv[1], index=False)
