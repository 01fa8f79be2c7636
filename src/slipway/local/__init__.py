"""The backend that runs planned pods as processes on this machine."""
