"""Methods that only evaluate the network, at scrambled Sobol or pseudo-random points."""
