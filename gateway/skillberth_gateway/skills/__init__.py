"""Skills as the gateway sees and changes them. Nothing here knows HTTP."""
