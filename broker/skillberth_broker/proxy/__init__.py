"""The HTTP proxy inside a sandbox Pod.

As the http-broker it is the sandbox's proxy: it opens TLS for the hosts of HTTP Integrations, applies
their rules and adds their credentials. It also opens the hosts of the user's stored keys, and tunnels the
rest. In a CLI's broker it only tunnels.

It is built on h11. mitmproxy needs about twice the memory, and goes on after an error in an add-on, where a
broker must refuse.
"""
