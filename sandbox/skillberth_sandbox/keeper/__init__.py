"""The trusted sidecar of a sandbox Pod: projects skills, hands credentials to brokers, relays calls."""
