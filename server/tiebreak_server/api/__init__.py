"""The network's way to the service: gRPC and HTTP, behind one gateway."""
