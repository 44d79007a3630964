"""Learn a memory of the labelled rows, weigh its uses, and say what it shows of the labels."""
