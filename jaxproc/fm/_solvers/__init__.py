"""ALS, the Gibbs sampler and SGD. Each is a pure `init` and a pure `step`."""
