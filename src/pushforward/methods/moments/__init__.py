"""Methods that carry a mean and a covariance through the network, and treat the output as Gaussian."""
