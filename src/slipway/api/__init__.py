"""The custom resources that Slipway serves, as typed records from which their schemas are derived."""
