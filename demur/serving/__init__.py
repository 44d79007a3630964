"""A compiled program as an MLflow model."""
