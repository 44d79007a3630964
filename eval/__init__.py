"""S, intervals, skill metrics, experiments, reports and MLflow tracking."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
