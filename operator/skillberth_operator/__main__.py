"""`python -m skillberth_operator`."""

from skillberth import logs, trust

if __name__ == "__main__":
    logs.configure("operator")
    trust.install()

    from skillberth_operator.process import main

    main()
