"""A small kubelet, which runs planned pods as processes on this machine."""
