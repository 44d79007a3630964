"""Choose among several models, and fit when to hand a question up: from a log, or in a compile."""
