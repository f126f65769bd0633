"""What sandboxes can do: a report built from resources alone, never from a Secret.

`snapshot` reads the cluster; everything else is pure. `shape` defines the JSON.
"""
