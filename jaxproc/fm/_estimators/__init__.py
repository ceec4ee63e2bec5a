"""The scikit-learn estimators, and what they keep of a fit."""
