"""From raw rows to labels: pick the rows that teach most, for a sheet or for the review page."""
