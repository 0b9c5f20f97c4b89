"""The work of `loaderbench tune`."""
