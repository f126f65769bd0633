"""Turns SandboxSessions into Pods, keeps warm pools, and pushes each Pod its desired state."""
