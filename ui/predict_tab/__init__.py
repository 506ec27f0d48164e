"""The Predict tab: running a model, importing annotations, and scoring predictions."""
