"""The service that gRPC, HTTP and `embedded` share: compute, commit, then reply."""
