from skillberth_cli.main import main

main()
