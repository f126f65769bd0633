"""Pure rules about sandbox Pods: how one is built and fenced, and what its status means."""
