"""The benchmark that hack/bench runs inside hack/lab."""
