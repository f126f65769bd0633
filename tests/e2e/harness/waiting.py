import time


def wait_for(check, timeout=60, what=None, interval=0.05):
    """Returns the first true result of `check()`. An AssertionError counts as false until time runs out."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        else:
            if result:
                return result
            assert time.monotonic() < deadline, (
                f"timed out waiting for {what or check}; it last gave {result!r}"
            )
        time.sleep(interval)
