"""Process 1 of the sandbox container: runs the commands and file calls that the keeper relays.

It is copied into any image, so it uses the standard library of Python 3.9 and relative imports only.
It shares a user with the code that it runs, so nothing trusts what it says.
"""
