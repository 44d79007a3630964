"""S, intervals, skill metrics, experiments, reports and MLflow tracking."""
