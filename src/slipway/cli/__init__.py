"""The `slipway` command. It reads status and submits specs, and decides nothing."""
