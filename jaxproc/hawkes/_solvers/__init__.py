"""Maximum likelihood: EM, Newton's method for μ and A, the search for the triggering kernel, and covariances."""
