"""The tables through which everything else knows the kinds, their rights and the built-in runtimes."""
