from scalegate.cli.main import main

main()
