"""The DSPy modules: three skills, the chain, the baselines, saving and loading."""
