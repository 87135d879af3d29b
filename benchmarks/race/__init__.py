"""Error against time for pushforward, OpenTURNS, punpy, distprop and a plain Sobol loop."""
