"""The equations: ŷ, the likelihoods, and the pytrees that they take. All work under JAX's transformations."""
