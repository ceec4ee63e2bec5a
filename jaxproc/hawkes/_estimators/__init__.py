"""`HawkesProcess`, in scikit-learn's manner."""
