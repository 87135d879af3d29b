"""The construction of a graph from tensor operations, shared by every reader."""
