"""Crashes, load and growth, for hack/stress and the tests. See docs/robustness.md."""
