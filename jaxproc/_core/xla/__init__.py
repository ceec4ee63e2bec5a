"""What steers XLA, and the derivative rules that go with it."""
