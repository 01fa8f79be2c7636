"""The kinds as typed records, their schemas, and reading and checking manifests."""
