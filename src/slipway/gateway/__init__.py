"""The program that stands between callers and a model. It holds the I/O, and `traffic` decides."""
